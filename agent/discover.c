/* What a host offers. Nothing is locked, reserved or written. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "agent/config/source.h"
#include "agent/discover.h"
#include "agent/mount/identify.h"
#include "agent/transport/iscsi/login.h"
#include "agent/transport/iscsi/lun_lock.h"
#include "agent/transport/iscsi/mailbox.h"
#include "agent/transport/iscsi/reservation.h"
#include "agent/transport/iscsi/suggest.h"
#include "fuse/volume_process.h"

#define PATIENCE_US (10 * US_PER_SECOND)

static GArray *list_mailboxes(struct session *session)
{
    GArray *mailboxes = g_array_new(false, false, sizeof(struct mailbox));
    for (int number = -1; (number = lun_table_next(session_luns(session), number)) >= 0;) {
        struct mailbox mailbox;
        struct error ignored;
        if (lun_is_mailbox(session, number, &ignored) > 0 &&
            mailbox_describe(session, number, &mailbox, &ignored) == 0)
            g_array_append_val(mailboxes, mailbox);
    }
    return mailboxes;
}

static json_object *report_mailbox(struct session *session, const GArray *mailboxes,
                                   const struct lun *lun)
{
    for (unsigned i = 0; i < mailboxes->len; i++) {
        const struct mailbox *mailbox = &g_array_index(mailboxes, struct mailbox, i);
        if (mailbox_has_size_of(mailbox, lun) && mailbox_has_head_of(session, mailbox, lun))
            return json_object_new_int(mailbox->lun.number);
    }
    return NULL;
}

static json_object *report_holder(struct session *session, int lun)
{
    static const char *const names[] = {
        [HOLDER_NONE] = "none",
        [HOLDER_LIVE_MOUNT] = "this_host",
        [HOLDER_DEAD_MOUNT] = "dead_mount",
        [HOLDER_OTHER_HOST] = "other_host",
    };
    struct reservation found = {0};
    struct error ignored;
    int result = reservation_read(session, lun, 0, &found, &ignored);
    const char *state = result == 0        ? names[lun_lock_identify_holder(found.holder)]
                        : result == -EBUSY ? names[HOLDER_OTHER_HOST]
                                           : "unknown";
    g_autofree char *key = g_strdup_printf("%016" PRIx64, found.holder);
    g_autofree char *name = found.holder ? reservation_holder_name(session, lun) : NULL;

    json_object *holder = json_object_new_object();
    json_object_object_add(holder, "state", json_text(state));
    json_object_object_add(holder, "key", found.holder ? json_text(key) : NULL);
    json_object_object_add(holder, "initiator_name", name ? json_text(name) : NULL);
    return holder;
}

static json_object *report_region(const struct region *region, uint64_t lun_size)
{
    json_object *report = json_object_new_object();
    json_object_object_add(report, "partition",
                           region->partition ? json_object_new_uint64(region->partition) : NULL);
    json_object_object_add(report, "type", *region->type ? json_text(region->type) : NULL);
    json_object_object_add(report, "uuid", *region->uuid ? json_text(region->uuid) : NULL);
    json_object_object_add(report, "size_bytes", json_object_new_uint64(region->size ?: lun_size));
    return report;
}

/* libblkid needs a file, which only a volume can make of a LUN. */
static int add_contents(struct options *options, struct stats *stats, json_object *report,
                        struct error *error)
{
    struct volume_client *volume;
    int result = volume_start(options, VOLUME_INSPECT, stats, &volume, error);
    if (result < 0)
        return result;
    struct lun_file lun = {volume_lun_fd(volume), volume_size(volume), volume_sector_size(volume)};
    g_autoptr(GArray) regions = NULL;
    result = identify_all(&lun, &regions, error);
    struct error ignored;
    volume_stop(volume, &ignored);
    if (result != 0)
        return result;

    json_object *contents = json_object_new_array();
    for (unsigned i = 0; i < regions->len; i++)
        json_object_array_add(contents,
                              report_region(&g_array_index(regions, struct region, i), lun.size));
    json_object_object_add(report, "contents", contents);
    return 0;
}

static json_object *report_lun(struct options *options, struct stats *stats,
                               struct session *session, const GArray *mailboxes)
{
    const struct source *source = &options->source;
    json_object *report = json_object_new_object();
    json_object_object_add(report, "source", json_text(source->text));
    json_object_object_add(report, "target", json_text(source->target));
    json_object_object_add(report, "lun", json_object_new_int(source->lun));

    struct lun lun;
    struct error error;
    int result = lun_describe(session, source->lun, &lun, &error);
    if (result == 0) {
        json_object_object_add(report, "size_bytes", json_object_new_uint64(lun.size));
        json_object_object_add(report, "sector_size", json_object_new_uint64(lun.sector_size));
        json_object_object_add(report, "write_protected",
                               json_object_new_boolean(lun.write_protected));
        json_object_object_add(report, "mailbox", report_mailbox(session, mailboxes, &lun));
        json_object_object_add(report, "holder", report_holder(session, lun.number));
        result = add_contents(options, stats, report, &error);
    }
    json_object_object_add(report, "error", result < 0 ? json_text(error.text) : NULL);
    return report;
}

static int add_luns(struct options *options, struct stats *stats, const char *target,
                    json_object *luns, struct error *error)
{
    source_set_lun(&options->source, target, 0);
    g_autoptr(Session) session = NULL;
    int result = login(options, random_id(), &(struct home){0}, &session, error);
    if (result == -ENXIO)
        suggest_targets(options, error);
    if (result != 0)
        return result;
    session_set_patience(session, PATIENCE_US);
    if ((result = lun_scan(session, error)) < 0)
        return result;
    if (!session_luns(session))
        return fail(error, -EOPNOTSUPP, "%s does not list its LUNs", target);

    g_autoptr(GArray) disks = lun_list_disks(session);
    g_autoptr(GArray) mailboxes = list_mailboxes(session);
    for (unsigned i = 0; i < disks->len; i++) {
        source_set_lun(&options->source, target, g_array_index(disks, int, i));
        json_object_array_add(luns, report_lun(options, stats, session, mailboxes));
    }
    return 0;
}

static int list_targets(const struct options *options, GPtrArray **targets, struct error *error)
{
    if (!*options->source.target)
        return login_list_targets(options, targets, error);
    *targets = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_add(*targets, g_strdup(options->source.target));
    return 0;
}

int discover_luns(struct options *options, struct stats *stats, json_object **result,
                  struct error *error)
{
    /* So that a volume opens any LUN that can be read, and looks no further. */
    options->read_only = options->takeover = true;
    options->mailbox = MAILBOX_OFF;
    options->timeout_us = MIN(options->timeout_us, PATIENCE_US);

    g_autoptr(GPtrArray) targets = NULL;
    int code = list_targets(options, &targets, error);
    if (code != 0)
        return code;
    json_object *luns = json_object_new_array(), *errors = json_object_new_array();
    for (unsigned i = 0; i < targets->len; i++)
        if (add_luns(options, stats, targets->pdata[i], luns, error) < 0)
            json_object_array_add(errors, json_text(error->text));

    *result = json_object_new_object();
    json_object_object_add(*result, "portal", json_text(options->source.portal));
    json_object_object_add(*result, "initiator_name", json_text(options->initiator_name));
    json_object_object_add(*result, "luns", luns);
    json_object_object_add(*result, "errors", errors);
    return 0;
}
