#include "agent/transport/iscsi/initiator.h"

#include <errno.h>
#include <inttypes.h>

#include "agent/transport/iscsi/alua.h"
#include "agent/transport/iscsi/login.h"
#include "agent/transport/iscsi/reservation.h"
#include "agent/transport/iscsi/suggest.h"
#include "common/log.h"

#define SHARED_ISID_TRIES 5

/* Somebody waits for a mount or unmount. */
#define FIRST_PATIENCE_US (30 * US_PER_SECOND)
#define LAST_PATIENCE_US (3 * US_PER_SECOND)

/* With a second's wait for the ping, this leaves a second of five for the way to another path. */
#define SILENCE_LIMIT_WITH_PATHS_US (3 * US_PER_SECOND)
#define MOST_DOUBLINGS 3

static const struct source *source_of(const struct initiator *initiator)
{
    return &initiator->config.options->source;
}

static int check_fit_for_use(struct initiator *initiator, const struct lun *lun,
                             struct error *error)
{
    int is_mailbox = lun_is_mailbox(initiator->session, lun->number, error);
    if (is_mailbox < 0)
        return is_mailbox;
    if (is_mailbox)
        return fail(error, -EINVAL, "LUN %d is a mailbox; name the data LUN", lun->number);
    if (lun->write_protected && !initiator->config.options->read_only)
        return fail(error, -EROFS, "LUN %d is write-protected; use the option ro", lun->number);
    return 0;
}

static int check_same_lun(struct initiator *initiator, const struct lun *lun, struct error *error)
{
    const char *source = source_of(initiator)->text;
    if (lun->sector_size != initiator->lun.sector_size || lun->size < initiator->lun.size)
        return fail(error, -ESTALE, "a different LUN answers at %s: its size differs", source);
    if (lun->name_hash != initiator->lun.name_hash)
        return fail(error, -ESTALE,
                    "a different LUN answers: its serial differs. If tgtd has renumbered its "
                    "targets, give this one its old number with controller_tid (%s)",
                    source);
    return 0;
}

static int find_lun(struct initiator *initiator, struct lun *lun, struct error *error)
{
    /* Without the list, only the numbers that every target addresses alike can be used. */
    lun_scan(initiator->session, error);
    int result = lun_describe(initiator->session, source_of(initiator)->lun, lun, error);
    if (result == 0)
        result =
            (initiator->established ? check_same_lun : check_fit_for_use)(initiator, lun, error);
    if (result == -ENXIO && !initiator->established)
        suggest_luns(initiator->session, error);
    return result;
}

static void report_holder(struct initiator *initiator)
{
    struct feature *feature = initiator->config.reservation;
    if (!initiator->holder)
        feature_set(feature, FEATURE_ON, "the LUN is free");
    else if (lun_lock_identify_holder(initiator->holder) != HOLDER_OTHER_HOST)
        feature_set(feature, FEATURE_ON, "held by a present or past mount on this host");
    else
        feature_set(feature, initiator->config.options->takeover ? FEATURE_ON : FEATURE_FAILED,
                    "held by another host (key %016" PRIx64 ")", initiator->holder);
}

static int do_without_reservation(struct initiator *initiator, struct error *error)
{
    if (!initiator->config.options->takeover || initiator->reserved)
        return fail(error, -EOPNOTSUPP,
                    "the target has no persistent reservations, so a second mount could not be "
                    "refused; if nobody else uses the LUN, say so with the option takeover");
    feature_set(initiator->config.reservation, FEATURE_OFF, "the target has none");
    return 0;
}

static int check_may_reserve(struct initiator *initiator, const struct reservation *found,
                             struct error *error)
{
    const struct source *source = source_of(initiator);
    bool held_by_other = found->holder && found->holder != initiator->lock.key;
    /* Only a restart of the target removes our key without somebody else registering. */
    if (initiator->established && (held_by_other || (!found->registered && !found->untouched))) {
        initiator->ousted = true;
        feature_set(initiator->config.reservation, FEATURE_FAILED, "taken by another host");
        return fail(error, -EBUSY, "another host has taken over %s; unmount it here", source->text);
    }
    int result = lun_lock_meet_holder(&initiator->lock, source, found->holder, error);
    if (result < 0)
        return result;
    if (held_by_other && !lun_lock_inherits(&initiator->lock, found->holder) &&
        !initiator->config.options->takeover)
        return fail(error, -EBUSY,
                    "%s is reserved by another mount (key %016" PRIx64
                    "); unmount it there, or if that host is dead, use the option takeover",
                    source->text, found->holder);
    return 0;
}

static int read_reservation(struct initiator *initiator, int number, bool must_be_ours,
                            struct error *error)
{
    struct reservation found = {0};
    int result = reservation_read(initiator->session, number, initiator->lock.key, &found, error);
    initiator->has_reservations = result == 0;
    initiator->holder = found.holder;
    initiator->is_untouched = found.untouched;
    if (result < 0)
        return result == -EOPNOTSUPP ? do_without_reservation(initiator, error) : result;
    if (must_be_ours && found.holder != initiator->lock.key)
        return fail(error, -ESTALE, "the LUN there no longer shows this mount's reservation");
    if (!initiator->config.inspecting)
        return check_may_reserve(initiator, &found, error);
    report_holder(initiator);
    return 0;
}

/* A port on standby takes a login and a reservation, and would then fail every read and write. */
static int check_port(struct initiator *initiator, const struct lun *lun, struct error *error)
{
    struct port_access access;
    int result = alua_ask(initiator->session, lun, &access, error);
    if (result < 0 || access.state == PATH_READY || access.state == PATH_TRANSITIONING)
        return result;
    return fail(error, -EHOSTDOWN,
                "cannot use LUN %d: %s; name an active one with portal=", lun->number,
                alua_obstacle(access.state));
}

static int look_at_lun(struct initiator *initiator, bool needs_reservation, struct error *error)
{
    struct lun lun;
    int result = find_lun(initiator, &lun, error) ?: check_port(initiator, &lun, error);
    if (result == 0 && !initiator->config.inspecting)
        result =
            lun_lock_take_identity(&initiator->lock, source_of(initiator), lun.name_hash, error);
    if (result == 0)
        result = read_reservation(initiator, lun.number, needs_reservation, error);
    if (result != 0)
        return result;
    if (initiator->established)
        lun.size = initiator->lun.size; /* growing is the operator's step */
    initiator->lun = lun;
    return 0;
}

/*
 * LIO writes and flushes a file in the thread that reads the connection, so a slow store keeps it
 * from answering. A replay would meet the same limit again and again, unless that grew.
 */
static struct silence_limits silence_limits_of(const struct initiator *initiator)
{
    bool has_paths = options_path_count(initiator->config.options) > 1;
    return (struct silence_limits){
        .network_us = has_paths ? SILENCE_LIMIT_WITH_PATHS_US : SESSION_SILENCE_US,
        .target_us = SESSION_SILENCE_US << MIN(initiator->ignored_pings, MOST_DOUBLINGS),
    };
}

int initiator_reconnect(struct initiator *initiator, struct route route, struct error *error)
{
    const struct options *options = initiator->config.options;
    lun_lock_retake_identity(&initiator->lock);
    if (initiator->session)
        initiator->ignored_pings =
            session_has_ignored_ping(initiator->session) ? initiator->ignored_pings + 1 : 0;
    session_close(g_steal_pointer(&initiator->session));
    initiator->path = route.path;
    struct home *home = &initiator->homes[route.path];
    int result = login(options, options_path_portal(options, route.path), initiator->lock.key, home,
                       &initiator->session, error);
    if (result == -ENXIO && !initiator->established)
        suggest_targets(options, error);
    if (result < 0)
        return result;

    home->has_failed = true; /* until the last step */
    session_set_silence_limits(initiator->session, silence_limits_of(initiator));
    session_set_patience(initiator->session, initiator->established
                                                 ? initiator->config.command_deadline_us
                                                 : MIN(FIRST_PATIENCE_US, options->timeout_us));
    result = look_at_lun(initiator, route.needs_reservation, error);
    if (result < 0)
        session_close(g_steal_pointer(&initiator->session));
    return result;
}

static int take_reservation(struct initiator *initiator, struct error *error)
{
    struct lun_lock *lock = &initiator->lock;
    uint64_t holder = initiator->holder;
    initiator->reserved = true; /* even if the answer is lost */
    int result =
        reservation_take(initiator->session, initiator->lun.number, lock->key, holder, error);
    if (result == 0)
        feature_set(initiator->config.reservation, FEATURE_ON, "key %016" PRIx64, lock->key);
    /*
     * LIO lets no other session of the holder's initiator preempt it, but takes one with the same
     * ISID for the holder itself. Ask to log in as that, under a key that is still our own.
     */
    if (result == -EBUSY && holder && !initiator->established)
        lock->key = (lock->key & ~LOGIN_ISID_BITS) | (holder & LOGIN_ISID_BITS);
    return result;
}

void initiator_add_strays(struct initiator *initiator, struct stray_commands strays)
{
    initiator->strays.writes |= strays.writes;
    initiator->strays.batch |= strays.batch;
}

/* Our login ends an older session at the same target port. At another port, that may live on. */
static bool old_session_may_live(const struct initiator *initiator)
{
    return initiator->established && !initiator->target_has_restarted &&
           initiator->lun.port_hash != initiator->stray_port_hash;
}

/* tgt finishes the writes of a closed session, so an old one could land on top of a newer one. */
static int end_stray_writes(struct initiator *initiator, struct error *error)
{
    enum outcome outcome = session_reset_lun(initiator->session, initiator->lun.number);
    if (outcome == OUTCOME_LOST)
        return fail(error, -ENOTCONN, "the target did not finish an earlier session's writes");
    if (outcome != OUTCOME_GOOD && old_session_may_live(initiator))
        return fail(error, -EBUSY,
                    "the target refuses a LUN reset, so writes by the old path may still land");
    if (outcome != OUTCOME_GOOD)
        log_warning("the target refuses a LUN reset; relying on it to end old sessions' writes");
    initiator->strays.writes = false;

    /* This takes the unit attention that the reset has left. */
    struct lun lun;
    return lun_describe(initiator->session, initiator->lun.number, &lun, error);
}

static enum predecessor find_predecessor(const struct initiator *initiator)
{
    if (initiator->established)
        return PREDECESSOR_NONE;
    if (!initiator->has_reservations || initiator->holder)
        return PREDECESSOR_OUSTED;
    return initiator->lock.inherited[0] ? PREDECESSOR_DEAD : PREDECESSOR_NONE;
}

int initiator_reserve(struct initiator *initiator, struct error *error)
{
    if (initiator->config.inspecting)
        return 0;
    initiator->predecessor = find_predecessor(initiator);
    /* Only now, when the LUN has been verified: a clone is untouched too. */
    initiator->target_has_restarted |= initiator->reserved && initiator->is_untouched;
    int result = 0;
    if (!initiator->established)
        result = lun_lock_record(&initiator->lock, source_of(initiator), initiator->holder, error);
    if (result == 0 && initiator->has_reservations)
        result = take_reservation(initiator, error);
    initiator->strays.writes |= initiator->predecessor != PREDECESSOR_NONE;
    return result == 0 && initiator->strays.writes ? end_stray_writes(initiator, error) : result;
}

static int search_mailboxes(struct initiator *initiator, struct mailbox_search *search,
                            struct error *error)
{
    const struct options *options = initiator->config.options;
    struct search_scope scope = {
        .session = initiator->session,
        .lun = &initiator->lun,
        .wanted = options->mailbox,
        .last_number = initiator->mailbox.number,
        .predecessor = initiator->predecessor,
        .must_reach_last = initiator->strays.batch && old_session_may_live(initiator),
        .must_shut_out = initiator->predecessor == PREDECESSOR_OUSTED && initiator->reserved &&
                         options->takeover,
    };
    return mailbox_search(&scope, search, &initiator->mailbox, error);
}

int initiator_find_mailbox(struct initiator *initiator, struct mailbox_search *search,
                           struct error *error)
{
    lun_scan(initiator->session, error);
    return search_mailboxes(initiator, search, error);
}

/* Each port has LUN numbers of its own, and a reset would upset somebody else's disk. */
static bool has_mailbox_at_its_number(struct initiator *initiator)
{
    return initiator->lun.port_hash == initiator->stray_port_hash ||
           lun_is_mailbox(initiator->session, initiator->mailbox.number, &(struct error){0}) > 0;
}

int initiator_fence(struct initiator *initiator, struct mailbox_search *search, struct error *error)
{
    struct session *session = initiator->session;
    /* A new epoch would do, but the mailbox may be out of reach while a batch is on its way. */
    if (initiator->strays.batch && has_mailbox_at_its_number(initiator) &&
        session_reset_lun(session, initiator->mailbox.number) == OUTCOME_LOST)
        return fail(error, -ENOTCONN, "the target did not finish an earlier session's batch");

    /* With no batch to shut out, the search can run later, beside other commands. */
    search->finding.presence = MAILBOX_NOT_SOUGHT;
    int result = 0;
    if (search->history.opened || !initiator->established)
        result = search_mailboxes(initiator, search, error);

    /* We are about to read, and rely on, what the last user may have left in the cache. */
    if (result == 0 && !initiator->established && !initiator->config.inspecting &&
        !initiator->lun.write_protected)
        result = lun_flush(session, &initiator->lun, error);
    if (result < 0)
        return result;

    session_set_patience(session, initiator->config.command_deadline_us);
    session_guard_lun(session, initiator->lun.number);
    if (initiator->reserved)
        lun_lock_release_identity(&initiator->lock);
    initiator->strays.batch = initiator->target_has_restarted = false;
    initiator->stray_port_hash = initiator->lun.port_hash;
    initiator->homes[initiator->path].has_failed = false;
    initiator->predecessor = PREDECESSOR_NONE;
    initiator->established = true;
    return 0;
}

static int connect_first(struct initiator *initiator, struct mailbox_search *search,
                         struct error *error)
{
    int result = initiator_reconnect(initiator, (struct route){.path = initiator->path}, error)
                     ?: initiator_reserve(initiator, error)
                            ?: initiator_fence(initiator, search, error);
    if (result < 0)
        session_close(g_steal_pointer(&initiator->session));
    return result;
}

int initiator_init(struct initiator *initiator, const struct transport_config *config,
                   struct error *error)
{
    *initiator = (struct initiator){.config = *config, .lock = lun_lock_new()};
    const struct source *source = source_of(initiator);
    return config->inspecting ? 0 : lun_lock_take(source, source->text, &initiator->lock, error);
}

int initiator_open(struct initiator *initiator, unsigned path, struct mailbox_finding *mailbox,
                   struct error *error)
{
    const struct lun_lock *lock = &initiator->lock;
    initiator->path = path;
    struct mailbox_search search = {0};
    uint64_t key = lock->key;
    int result = connect_first(initiator, &search, error);
    /* We have taken the holder's ISID. If it lives, it replaces our session until it notices. */
    for (int tries = 0; result < 0 && lock->key != key && tries < SHARED_ISID_TRIES; tries++)
        result = connect_first(initiator, &search, error);
    *mailbox = search.finding;
    return result;
}

/*
 * Mostly the change is to somebody else's LUN. Only the reservation shows that ours is the very one
 * that has our unflushed writes.
 */
int initiator_recheck(struct initiator *initiator, struct error *error)
{
    struct lun lun;
    struct reservation found = {0};
    int result = find_lun(initiator, &lun, error);
    if (result == 0 && initiator->reserved)
        result = reservation_read(initiator->session, lun.number, 0, &found, error);
    if (result == 0 && found.holder != initiator->lock.key)
        return fail(error, -ESTALE, "the target's LUNs have changed");
    return result;
}

int initiator_resize(struct initiator *initiator, struct error *error)
{
    struct lun lun;
    int result = lun_describe(initiator->session, initiator->lun.number, &lun, error)
                     ?: check_same_lun(initiator, &lun, error);
    if (result == 0)
        initiator->lun.size = lun.size;
    return result;
}

void initiator_release(struct initiator *initiator)
{
    if (initiator->config.inspecting)
        return;
    session_set_patience(initiator->session, LAST_PATIENCE_US);
    if (!initiator->reserved ||
        reservation_release(initiator->session, initiator->lun.number, initiator->lock.key))
        lun_lock_forget_key(&initiator->lock);
    session_close(g_steal_pointer(&initiator->session));
}
