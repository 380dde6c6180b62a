/* What a host offers. Nothing is locked, reserved or written. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "agent/config/source.h"
#include "agent/control/report.h"
#include "agent/discover.h"
#include "agent/mount/identify.h"
#include "agent/transport/iscsi/login.h"
#include "agent/transport/iscsi/mailbox.h"
#include "agent/transport/iscsi/reservation.h"
#include "agent/transport/iscsi/suggest.h"
#include "agent/transport/lun_lock.h"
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

/* An address of the source's own host would be the same path under another name. */
static void add_portals(json_object *report, const struct source *source, const GPtrArray *portals)
{
    g_auto(GStrv) own = NULL;
    struct error ignored;
    portal_resolve(source->portal, &(struct home){0}, &own, &ignored);
    g_autoptr(GString) list = g_string_new(NULL);
    for (unsigned i = 0; portals && i < portals->len; i++)
        if (!own || !g_strv_contains((const char *const *)own, portals->pdata[i]))
            g_string_append_printf(list, "%sportal=%s", list->len ? "," : "",
                                   (const char *)portals->pdata[i]);
    json_object_object_add(report, "portals",
                           portals ? report_strings(portals) : json_object_new_array());
    json_object_object_add(report, "portal_options", json_text(list->str));
}

static json_object *report_lun(struct options *options, struct stats *stats,
                               struct session *session, const GArray *mailboxes,
                               const GPtrArray *portals)
{
    const struct source *source = &options->source;
    json_object *report = json_object_new_object();
    json_object_object_add(report, "source", json_text(source->text));
    json_object_object_add(report, "target", json_text(source->target));
    json_object_object_add(report, "lun", json_object_new_int(source->lun));
    add_portals(report, source, portals);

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
                    const GPtrArray *portals, json_object *luns, struct error *error)
{
    source_set_lun(&options->source, target, 0);
    g_autoptr(Session) session = NULL;
    int result =
        login(options, options->source.portal, random_id(), &(struct home){0}, &session, error);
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
        json_object_array_add(luns, report_lun(options, stats, session, mailboxes, portals));
    }
    return 0;
}

/* NULL if the host does not list it. */
static const GPtrArray *portals_of(const GPtrArray *targets, const char *name)
{
    for (unsigned i = 0; targets && i < targets->len; i++) {
        const struct listed_target *target = targets->pdata[i];
        if (g_ascii_strcasecmp(target->name, name) == 0)
            return target->portals;
    }
    return NULL;
}

int discover_luns(struct options *options, struct stats *stats, json_object **result,
                  struct error *error)
{
    /* So that a volume opens any LUN that can be read, and looks no further. */
    options->read_only = options->takeover = true;
    options->mailbox = MAILBOX_OFF;
    options->portal_count = 0;
    options->timeout_us = MIN(options->timeout_us, PATIENCE_US);

    /* For a target that is named, the list only adds its portals. */
    g_autofree char *named = *options->source.target ? g_strdup(options->source.target) : NULL;
    g_autoptr(GPtrArray) targets = NULL;
    int code = login_list_targets(options, &targets, error);
    if (code != 0 && !named)
        return code;
    json_object *luns = json_object_new_array(), *errors = json_object_new_array();
    for (unsigned i = 0; i < (named ? 1 : targets->len); i++) {
        const char *name = named ?: ((struct listed_target *)targets->pdata[i])->name;
        if (add_luns(options, stats, name, portals_of(targets, name), luns, error) < 0)
            json_object_array_add(errors, json_text(error->text));
    }

    *result = json_object_new_object();
    json_object_object_add(*result, "portal", json_text(options->source.portal));
    json_object_object_add(*result, "initiator_name", json_text(options->initiator_name));
    json_object_object_add(*result, "luns", luns);
    json_object_object_add(*result, "errors", errors);
    return 0;
}
