/* Finding the mailbox that belongs to our LUN, and making sure that it does. */
#include <errno.h>
#include <string.h>

#include "agent/volume/link.h"
#include "common/log.h"

#define MAX_GARBLED_BATCHES 2

static void set_state(struct link *link, enum mailbox_state state, const char *reason)
{
    static const enum feature_state shown[] = {
        [MAILBOX_ABSENT] = FEATURE_OFF,
        [MAILBOX_BROKEN] = FEATURE_FAILED,
        [MAILBOX_UNPROVEN] = FEATURE_PENDING,
        [MAILBOX_READY] = FEATURE_ON,
    };
    struct feature *feature = &link->stats->features.mailbox;
    int number = link->mailbox.lun.number;
    if (state == MAILBOX_READY)
        feature_set(feature, shown[state], "LUN %d", number);
    else if (state == MAILBOX_UNPROVEN)
        feature_set(feature, shown[state], "found at LUN %d; the first write will test it", number);
    else
        feature_set(feature, shown[state], "%s; writes go as sectors", reason);

    if (state == MAILBOX_BROKEN && link->mailbox_state != state && link->established)
        log_warning("%s; writes go as sectors", reason);
    link->mailbox_state = state;
}

static bool is_rejected(const struct link *link, uint64_t instance)
{
    for (unsigned i = 0; i < MIN(link->rejected_count, LINK_MAX_REJECTED); i++)
        if (link->rejected[i] == instance)
            return true;
    return false;
}

/* For as long as that bass-target runs. */
static void reject(struct link *link)
{
    link->rejected[link->rejected_count++ % LINK_MAX_REJECTED] = link->mailbox.status.instance;
    struct error ignored;
    link_find_mailbox(link, PREDECESSOR_NONE, &ignored);
}

static void add_if_mailbox(struct link *link, int number, GArray *numbers, struct error *doubt)
{
    if (number < 0 || number == link->lun.number)
        return;
    char product[LUN_PRODUCT_SIZE];
    struct error error;
    if (lun_product(link->session, number, product, &error) == -EIO)
        *doubt = error;
    else if (strcmp(product, WIRE_PRODUCT_ID) == 0)
        g_array_append_val(numbers, number);
}

/*
 * A named mailbox must have the product ID too: nothing else may be written to on trust.
 * `doubt` gets a text if a question failed, so that the list may be incomplete.
 */
static GArray *list_mailboxes(struct link *link, bool all, struct error *doubt)
{
    GArray *numbers = g_array_new(false, false, sizeof(int));
    lun_scan(link->session, doubt);
    link->searches_left -= link->searches_left > 0;

    /* The one that we had comes first: its old batches must be shut out. */
    int wanted = link->options->mailbox;
    int first = link->opened_instance ? link->mailbox.lun.number : wanted;
    add_if_mailbox(link, first, numbers, doubt);
    for (int number = -1; (all || wanted == MAILBOX_AUTO) &&
                          (number = lun_table_next(session_luns(link->session), number)) >= 0;)
        if (number != first)
            add_if_mailbox(link, number, numbers, doubt);
    return numbers;
}

static bool has_our_head(struct link *link, const struct mailbox *mailbox)
{
    return mailbox_has_head_of(link->session, mailbox, &link->lun);
}

/*
 * Returns 1 if the mailbox may be ours, and 0 with the reason if not. The reservation covers only
 * the data LUN, so this is also where batches of earlier sessions are shut out.
 */
static int examine(struct link *link, int number, enum predecessor predecessor,
                   struct mailbox *mailbox, struct error *error)
{
    if (mailbox_describe(link->session, number, mailbox, error) < 0)
        return 0;
    bool plausible = mailbox_has_size_of(mailbox, &link->lun);
    if (mailbox->status.instance == link->opened_instance ||
        (plausible && predecessor == PREDECESSOR_OUSTED) ||
        (plausible && predecessor == PREDECESSOR_DEAD && has_our_head(link, mailbox))) {
        int result = mailbox_open(link->session, mailbox, error);
        if (result < 0)
            return result;
    }

    if (is_rejected(link, mailbox->status.instance))
        return fail(error, 0, "the mailbox at LUN %d does not reach this LUN's storage", number);
    if (!plausible || !has_our_head(link, mailbox))
        return fail(error, 0, "the mailbox at LUN %d belongs to another volume", number);
    return 1;
}

int link_find_mailbox(struct link *link, enum predecessor predecessor, struct error *error)
{
    int wanted = link->options->mailbox;
    struct error doubt = {""};
    g_autoptr(GArray) numbers = list_mailboxes(link, predecessor != PREDECESSOR_NONE, &doubt);

    struct error reason = {"the target has no mailbox"};
    if (wanted >= 0)
        error_set(&reason, "LUN %d lacks the product ID " WIRE_PRODUCT_ID, wanted);
    bool expected = wanted >= 0 || link->opened_instance, found = false;
    for (unsigned i = 0; i < numbers->len && (!found || predecessor != PREDECESSOR_NONE); i++) {
        int number = g_array_index(numbers, int, i);
        struct mailbox mailbox = {0};
        int verdict = examine(link, number, predecessor, &mailbox, error);
        if (verdict < 0)
            return verdict;
        if (mailbox.status.instance == 0)
            doubt = *error;
        if (found || (wanted != MAILBOX_AUTO && wanted != number))
            continue;
        found = verdict > 0;
        expected |= mailbox.status.instance == 0; /* exported, but nothing serves it */
        if (found)
            link->mailbox = mailbox;
        else
            reason = *error;
    }
    if (session_loss(link->session))
        return fail(error, -ENOTCONN, "cannot look for a mailbox: %s", session_loss(link->session));
    if (doubt.text[0] && predecessor == PREDECESSOR_OUSTED && link->reserved &&
        link->options->takeover)
        return fail(error, -EBUSY,
                    "cannot shut the last host out of the mailbox: %s; repair that, or stop "
                    "exporting the mailbox, and use takeover again",
                    doubt.text);

    if (wanted == MAILBOX_OFF)
        set_state(link, MAILBOX_ABSENT, "mailbox=off");
    else if (found)
        set_state(link, MAILBOX_UNPROVEN, NULL);
    else
        set_state(link, expected ? MAILBOX_BROKEN : MAILBOX_ABSENT, reason.text);
    return 0;
}

/* A failure to see means another volume only if bass-target is there to have looked. */
static bool still_answers(struct link *link, struct wire_status *status, struct error *error)
{
    if (mailbox_read_status(link->session, &link->mailbox, status, error) == 0) {
        if (status->instance == link->mailbox.status.instance)
            return true;
        error_set(error, "bass-target has restarted");
    }
    if (link_is_up(link))
        set_state(link, MAILBOX_BROKEN, error->text);
    return false;
}

bool link_mailbox_is_in_place(struct link *link)
{
    if (link->mailbox_state != MAILBOX_READY && link->mailbox_state != MAILBOX_UNPROVEN)
        return true;
    struct mailbox found;
    struct error ignored;
    return mailbox_describe(link->session, link->mailbox.lun.number, &found, &ignored) == 0 &&
           found.status.instance == link->mailbox.status.instance;
}

int link_prove_mailbox(struct link *link, uint64_t offset, const uint8_t *data, uint32_t length,
                       struct error *error)
{
    uint64_t start = round_down(offset, link->lun.sector_size);
    uint32_t span = round_up(offset + length, link->lun.sector_size) - start;
    uint8_t sectors[VOLUME_BLOCK];
    int result = lun_transfer(link->session, &link->lun, false, start, sectors, span, error);
    if (result < 0 || memcmp(sectors + (offset - start), data, length) == 0)
        return result;

    /* Seeing the old content first also fills any cache that would then hide the new. */
    bool seen = mailbox_sees(link->session, &link->mailbox, start, sectors, span);
    if (seen) {
        memcpy(sectors + (offset - start), data, length);
        result = lun_transfer(link->session, &link->lun, true, start, sectors, span, error);
        link->stray_writes |= !link_is_up(link);
        if (result < 0)
            return result;
        seen = mailbox_sees(link->session, &link->mailbox, start, sectors, span);
    }

    struct wire_status status;
    if (!seen) {
        if (still_answers(link, &status, error))
            reject(link);
    } else if (mailbox_open(link->session, &link->mailbox, error) < 0) {
        set_state(link, MAILBOX_BROKEN, error->text);
    } else if (!link_holds_lun(link)) {
        /* Asked after the opening: an heir takes the LUN first, so one of us sees the other. */
        session_drop(link->session, "the reservation is no longer ours");
    } else {
        link->opened_instance = link->mailbox.status.instance;
        link->garbled_batches = 0;
        set_state(link, MAILBOX_READY, NULL);
    }
    return 0;
}

enum batch_fate link_diagnose_batch(struct link *link, struct error *error)
{
    const struct wire_status *ours = &link->mailbox.status;
    struct wire_status status;
    if (!still_answers(link, &status, error))
        return BATCH_UNDELIVERED;
    if (status.epoch != ours->epoch) {
        session_drop(link->session, "another agent has opened the mailbox");
        return BATCH_UNDELIVERED;
    }

    uint32_t result = status.sequence == ours->sequence ? status.result : WIRE_MALFORMED;
    if (result == WIRE_HASH_MISMATCH)
        return BATCH_REFUSED;
    if (result == WIRE_IO_ERROR)
        return fail(error, BATCH_FAILED, "bass-target cannot store writes: %s",
                    strerror((int)status.error_number));
    if (result == WIRE_MALFORMED && ++link->garbled_batches > MAX_GARBLED_BATCHES) {
        reject(link);
        return BATCH_UNDELIVERED;
    }
    return fail(error, BATCH_FAILED, "the target failed to deliver a batch");
}
