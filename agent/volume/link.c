#include "agent/volume/link.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "agent/transport/iscsi/login.h"
#include "agent/transport/iscsi/reservation.h"
#include "agent/transport/iscsi/suggest.h"
#include "common/log.h"

#define SHARED_ISID_TRIES 5

/* Somebody waits for a mount or unmount. Later, it is each I/O that has a deadline. */
#define FIRST_PATIENCE_US (30 * US_PER_SECOND)
#define LAST_PATIENCE_US (3 * US_PER_SECOND)

bool link_is_up(const struct link *link)
{
    return link->session && !session_loss(link->session);
}

static int check_fit_for_use(struct link *link, const struct lun *lun, struct error *error)
{
    char product[LUN_PRODUCT_SIZE];
    int result = lun_product(link->session, lun->number, product, error);
    if (result < 0)
        return result;
    if (strcmp(product, WIRE_PRODUCT_ID) == 0)
        return fail(error, -EINVAL, "LUN %d is a mailbox; name the data LUN", lun->number);
    if (lun->write_protected && !link->options->read_only)
        return fail(error, -EROFS, "LUN %d is write-protected; use the option ro", lun->number);
    return 0;
}

static int check_same_lun(struct link *link, const struct lun *lun, struct error *error)
{
    const char *source = link->options->source.text;
    if (lun->sector_size != link->lun.sector_size || lun->size < link->lun.size)
        return fail(error, -ESTALE, "a different LUN answers at %s: its size differs", source);
    if (lun->name_hash != link->lun.name_hash)
        return fail(error, -ESTALE,
                    "a different LUN answers: its serial differs. If tgtd has renumbered its "
                    "targets, give this one its old number with controller_tid (%s)",
                    source);
    return 0;
}

static int check_witnesses(struct link *link, const struct lun *lun, struct error *error)
{
    const struct witness *witnesses = link->witnesses;
    for (const struct witness *witness = witnesses; witness < witnesses + WITNESS_COUNT;
         witness++) {
        if (witness->length == 0)
            continue;
        uint8_t sectors[2 * VOLUME_BLOCK];
        uint64_t start = round_down(witness->offset, lun->sector_size);
        uint64_t end = round_up(witness->offset + witness->length, lun->sector_size);
        int result = lun_transfer(link->session, lun, false, start, sectors, end - start, error);
        if (result < 0)
            return result;
        if (wire_hash(sectors + (witness->offset - start), witness->length) != witness->hash)
            return fail(error, -ESTALE,
                        "a different LUN answers at %s, or an older copy: it lacks what was "
                        "stored at byte %" PRIu64,
                        link->options->source.text, witness->offset);
    }
    return 0;
}

static void report_reservation(struct link *link, const struct reservation *found)
{
    struct feature *feature = &link->stats->features.reservation;
    if (!found->holder)
        feature_set(feature, FEATURE_ON, "the LUN is free");
    else if (claim_identify_holder(found->holder) != HOLDER_OTHER_HOST)
        feature_set(feature, FEATURE_ON, "held by a present or past mount on this host");
    else
        feature_set(feature, link->options->takeover ? FEATURE_ON : FEATURE_FAILED,
                    "held by another host (key %016" PRIx64 ")", found->holder);
}

static int do_without_reservation(struct link *link, struct error *error)
{
    if (!link->options->takeover || link->reserved)
        return fail(error, -EOPNOTSUPP,
                    "the target has no persistent reservations, so a second mount could not be "
                    "refused; if nobody else uses the LUN, say so with the option takeover");
    feature_set(&link->stats->features.reservation, FEATURE_OFF, "the target has none");
    return 0;
}

static int check_may_reserve(struct link *link, const struct reservation *found,
                             struct error *error)
{
    bool held_by_other = found->holder && found->holder != link->claim.key;
    /* Only a restart of the target removes our key without somebody else registering. */
    if (link->established && (held_by_other || (!found->registered && !found->untouched))) {
        link->fenced = true;
        feature_set(&link->stats->features.reservation, FEATURE_FAILED, "taken by another host");
        return fail(error, -EBUSY, "another host has taken over %s; unmount it here",
                    link->options->source.text);
    }
    int result = claim_meet_holder(&link->claim, &link->options->source, found->holder, error);
    if (result < 0)
        return result;
    if (held_by_other && !claim_inherits(&link->claim, found->holder) && !link->options->takeover)
        return fail(error, -EBUSY,
                    "%s is reserved by another mount (key %016" PRIx64
                    "); unmount it there, or if that host is dead, use the option takeover",
                    link->options->source.text, found->holder);
    return 0;
}

/* Reserving comes after the checks, so that a LUN that is not ours is left as it was. */
static int reserve(struct link *link, const struct lun *lun, enum predecessor *predecessor,
                   struct error *error)
{
    struct reservation found = {0};
    int support = reservation_read(link->session, lun->number, link->claim.key, &found, error);
    int result = support == -EOPNOTSUPP ? do_without_reservation(link, error) : support;
    if (result == 0 && support == 0 && link->inspecting)
        report_reservation(link, &found);
    if (result < 0 || link->inspecting)
        return result;

    if (support == 0)
        result = check_may_reserve(link, &found, error);
    if (result == 0)
        result = check_witnesses(link, lun, error);
    if (result == 0 && !link->established) {
        *predecessor = support < 0 || found.holder ? PREDECESSOR_OUSTED
                       : link->claim.inherited[0]  ? PREDECESSOR_DEAD
                                                   : PREDECESSOR_NONE;
        result = claim_record(&link->claim, &link->options->source, found.holder, error);
    }
    if (result < 0 || support < 0)
        return result;

    link->reserved = true; /* even if the answer is lost */
    result = reservation_take(link->session, lun->number, link->claim.key, found.holder, error);
    if (result == 0)
        feature_set(&link->stats->features.reservation, FEATURE_ON, "key %016" PRIx64,
                    link->claim.key);
    /*
     * LIO lets no other session of the holder's initiator preempt it, but takes one with the same
     * ISID for the holder itself. Ask to log in as that, under a key that is still our own.
     */
    if (result == -EBUSY && found.holder && !link->established)
        link->claim.key = (link->claim.key & ~LOGIN_ISID_BITS) | (found.holder & LOGIN_ISID_BITS);
    return result;
}

/* tgt finishes the writes of a closed session, so an old one could land on top of a newer one. */
static int end_stray_writes(struct link *link, struct error *error)
{
    /* A new epoch would do, but the mailbox may be out of reach while a batch is on its way. */
    if (link->stray_batch &&
        session_reset_lun(link->session, link->mailbox.lun.number) == OUTCOME_LOST)
        return fail(error, -ENOTCONN, "the target did not finish an earlier session's batch");
    link->stray_batch = false;
    if (!link->stray_writes)
        return 0;
    enum outcome outcome = session_reset_lun(link->session, link->lun.number);
    if (outcome == OUTCOME_LOST)
        return fail(error, -ENOTCONN, "the target did not finish an earlier session's writes");
    if (outcome != OUTCOME_GOOD)
        log_warning("the target refuses a LUN reset; relying on it to end old sessions' writes");
    link->stray_writes = false;

    /* This takes the unit attention that the reset has left. */
    struct lun lun;
    return lun_describe(link->session, link->lun.number, &lun, error);
}

static int find_lun(struct link *link, struct lun *lun, struct error *error)
{
    /* Without the list, only the numbers that every target addresses alike can be used. */
    lun_scan(link->session, error);
    int result = lun_describe(link->session, link->options->source.lun, lun, error);
    if (result == 0)
        result = (link->established ? check_same_lun : check_fit_for_use)(link, lun, error);
    if (result == -ENXIO && !link->established)
        suggest_luns(link->session, error);
    return result;
}

bool link_holds_lun(struct link *link)
{
    struct reservation found;
    struct error ignored;
    return !link->reserved || (reservation_read(link->session, link->lun.number, link->claim.key,
                                                &found, &ignored) == 0 &&
                               found.holder == link->claim.key);
}

/*
 * Mostly the change is to somebody else's LUN. Any doubt leads to a reconnect, and its replay. Only
 * the reservation shows that the LUN is the very one that has our unflushed writes.
 */
static void recheck(void *context)
{
    struct link *link = context;
    struct lun lun;
    struct error error = {"the target's LUNs have changed"};
    if (link->options->mailbox != MAILBOX_OFF)
        link->searches_left = LINK_SEARCHES_AFTER_CHANGE;
    if (!link->reserved || find_lun(link, &lun, &error) < 0 ||
        check_witnesses(link, &lun, &error) < 0 || !link_holds_lun(link) ||
        !link_mailbox_is_in_place(link))
        session_drop(link->session, error.text);
}

static int establish(struct link *link, struct error *error)
{
    struct lun lun;
    enum predecessor predecessor = PREDECESSOR_NONE;
    int result = find_lun(link, &lun, error);
    if (result == 0 && !link->inspecting)
        result = claim_take_identity(&link->claim, &link->options->source, lun.name_hash, error);
    if (result == 0)
        result = reserve(link, &lun, &predecessor, error);
    if (result < 0)
        return result;

    if (link->established)
        lun.size = link->lun.size; /* growing is the operator's step */
    link->lun = lun;
    link->stray_writes |= predecessor != PREDECESSOR_NONE;
    result = end_stray_writes(link, error);
    if (result == 0)
        result = link_find_mailbox(link, predecessor, error);

    /* We are about to read, and rely on, what the last user may have left in the cache. */
    if (result == 0 && !link->established && !link->inspecting && !lun.write_protected)
        result = lun_flush(link->session, &lun, error);
    return result;
}

static int connect_once(struct link *link, struct error *error)
{
    session_close(g_steal_pointer(&link->session));
    int result = login(link->options, link->claim.key, &link->home, &link->session, error);
    if (result == -ENXIO && !link->established)
        suggest_targets(link->options, error);
    if (result < 0)
        return result;

    if (!link->established)
        session_set_patience(link->session, MIN(FIRST_PATIENCE_US, link->options->timeout_us));
    result = establish(link, error);
    link->home.has_failed = result < 0;
    if (result < 0) {
        session_close(g_steal_pointer(&link->session));
        return result;
    }
    session_set_patience(link->session, TIMEOUT_INFINITE);
    session_set_guard(link->session, (struct session_guard){link->lun.number, recheck, link});
    if (link->reserved)
        claim_release_identity(&link->claim);
    link->established = true;
    return 0;
}

int link_connect(struct link *link, struct error *error)
{
    claim_retake_identity(&link->claim);
    uint64_t key = link->claim.key;
    int result = connect_once(link, error);
    /* We have taken the holder's ISID. If it lives, it replaces our session until it notices. */
    for (int tries = 0; result < 0 && link->claim.key != key && tries < SHARED_ISID_TRIES; tries++)
        result = connect_once(link, error);
    return result;
}

int link_discard(struct link *link, uint64_t offset, uint64_t length, struct error *error)
{
    int result = lun_discard(link->session, &link->lun, offset, length, error);
    link->stray_writes |= !link_is_up(link);
    return result;
}

int link_grow(struct link *link, struct error *error)
{
    struct lun lun;
    int result = lun_describe(link->session, link->lun.number, &lun, error);
    if (result == 0)
        result = check_same_lun(link, &lun, error);
    if (result < 0)
        return result;
    link->lun = lun;
    return link_find_mailbox(link, PREDECESSOR_NONE, error);
}

void link_release(struct link *link)
{
    if (link->inspecting || !link_is_up(link))
        return;
    session_set_patience(link->session, LAST_PATIENCE_US);
    if (!link->reserved || reservation_release(link->session, link->lun.number, link->claim.key))
        claim_forget_key(&link->claim);
    session_close(g_steal_pointer(&link->session));
}
