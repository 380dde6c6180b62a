#include "agent/transport/rbd/ownership.h"

#include <errno.h>
#include <string.h>

#include "agent/transport/rbd/lockers.h"
#include "common/log.h"
#include "common/util.h"

/* A host that is only cut off sends its writes again whenever it comes back. */
#define BLOCKLIST_LIVE_SECONDS (5 * 365 * 24 * 3600)
#define BLOCKLIST_DEAD_SECONDS 3600

/* The program `rbd` holds the exclusive lock while it resizes an image, or takes a snapshot. */
#define PASSING_HOLDER_US US_PER_SECOND
#define POLL_US (50 * US_PER_MS)

struct holders {
    struct lockers claim, lock;
};

static const struct source *source_of(const struct ownership *ownership)
{
    return &ownership->config->options->source;
}

/* The holder of the exclusive lock, if that is no client of the mount that has the claim. */
static const struct locker *stranger_of(const struct holders *holders)
{
    const struct locker *locker = holders->lock.each;
    return holders->lock.count && !lockers_include(&holders->claim, locker->client) ? locker : NULL;
}

static int find_holders(const struct ownership *ownership, struct holders *holders,
                        struct error *error)
{
    for (uint64_t deadline_us = now_us() + PASSING_HOLDER_US;; g_usleep(POLL_US)) {
        int result = lockers_read(ownership->image, LOCK_EXCLUSIVE, &holders->lock, error)
                         ?: lockers_read(ownership->image, LOCK_CLAIM, &holders->claim, error);
        if (result < 0 || !stranger_of(holders) || now_us() >= deadline_us)
            return result;
    }
}

/* A client that is not known to belong to this host, or NULL. */
static const struct locker *rival_of(const struct holders *holders, bool claim_is_local)
{
    return stranger_of(holders)
               ?: holders->claim.count && !claim_is_local ? holders->claim.each
                                                          : NULL;
}

static int refuse(const struct ownership *ownership, const struct locker *rival,
                  struct error *error)
{
    return fail(error, -EBUSY,
                "%s is locked by %s at %s; unmount it there, or if that host is dead, use the "
                "option takeover",
                source_of(ownership)->text, rival->client, rival->address);
}

int ownership_inspect(struct ownership *ownership, struct error *error)
{
    struct feature *feature = ownership->config->reservation;
    struct holders holders;
    if (*source_of(ownership)->image.snapshot)
        return ownership_begin(ownership, error);
    int result = find_holders(ownership, &holders, error);
    if (result < 0)
        return result;
    const struct locker *rival =
        rival_of(&holders, lun_lock_identify_holder(holders.claim.key) != HOLDER_OTHER_HOST);
    if (rival)
        feature_set(feature, ownership->config->options->takeover ? FEATURE_ON : FEATURE_FAILED,
                    "held by another host (%s at %s)", rival->client, rival->address);
    else
        feature_set(feature, FEATURE_ON,
                    holders.claim.count ? "held by a present or past mount on this host"
                                        : "the image is free");
    return 0;
}

static int begin_reading(struct ownership *ownership, struct error *error)
{
    struct holders holders;
    int result = find_holders(ownership, &holders, error);
    if (result < 0)
        return result;
    enum holder holder = lun_lock_identify_holder(holders.claim.key);
    if (holder == HOLDER_LIVE_MOUNT)
        return fail(error, -EBUSY,
                    "%s is already in use on this host; 'bassctl status' shows where. A snapshot "
                    "of it can be mounted",
                    source_of(ownership)->text);
    const struct locker *rival = rival_of(&holders, holder == HOLDER_DEAD_MOUNT);
    if (rival && !ownership->config->options->takeover)
        return refuse(ownership, rival, error);
    ownership->writer_key = holders.claim.key;
    ownership->state = OWNERSHIP_READING;
    feature_set(ownership->config->reservation, FEATURE_ON, "shared with other readers");
    return 0;
}

static int remove_lockers(const struct ownership *ownership, const struct lockers *lockers,
                          const char *spared, const char *also_spared, struct error *error)
{
    int result = 0;
    for (unsigned i = 0; i < lockers->count && result == 0; i++) {
        const struct locker *locker = &lockers->each[i];
        if (strcmp(locker->client, spared) != 0 && strcmp(locker->client, also_spared) != 0)
            result = locker_remove(ownership->image, lockers->lock, locker, error);
    }
    return result;
}

static int evict(const struct ownership *ownership, const struct lockers *lockers, uint32_t seconds,
                 struct error *error)
{
    return lockers_blocklist(ownership->image, lockers, seconds, error)
               ?: remove_lockers(ownership, lockers, "", "", error);
}

/* A lock that is taken by this call, and not by a write, is never handed to a client that asks. */
static int take_lock(struct ownership *ownership, struct error *error)
{
    const struct image *image = ownership->image;
    int result = ceph.rbd_lock_acquire(image->handle, RBD_LOCK_MODE_EXCLUSIVE);
    if (result == -EROFS)
        return fail(error, -EBUSY,
                    "cannot lock %s: another program has just done so, or it is a mirror that is "
                    "not primary",
                    source_of(ownership)->text);
    if (result < 0)
        return image_fail(image, result, "lock", error);
    ownership->state = OWNERSHIP_HELD;
    feature_set(ownership->config->reservation, FEATURE_ON, "the exclusive lock, as %s",
                image->client);
    return 0;
}

static int clear_the_way(struct ownership *ownership, struct error *error)
{
    const struct source *source = source_of(ownership);
    struct lun_lock *local = &ownership->local;
    struct holders holders;
    int result = lun_lock_take(source, ownership->image->identity, local, error)
                     ?: find_holders(ownership, &holders, error);
    if (result != 0)
        return result;
    const struct locker *rival = rival_of(&holders, lun_lock_inherits(local, holders.claim.key));
    if (rival && !ownership->config->options->takeover)
        return refuse(ownership, rival, error);
    if (rival)
        log_warning("taking %s from %s at %s", source->text, rival->client, rival->address);

    uint32_t seconds = rival ? BLOCKLIST_LIVE_SECONDS : BLOCKLIST_DEAD_SECONDS;
    result = lun_lock_record(local, source, holders.claim.key, error);
    if (result == 0)
        result = evict(ownership, &holders.lock, seconds, error);
    return result ?: evict(ownership, &holders.claim, seconds, error);
}

static int begin_writing(struct ownership *ownership, struct error *error)
{
    int result = clear_the_way(ownership, error);
    if (result == 0)
        result = lockers_join_claim(ownership->image, ownership->local.key, error);
    if (result == 0 && (result = take_lock(ownership, error)) < 0)
        ownership_end(ownership, &(struct error){0});
    return result;
}

int ownership_begin(struct ownership *ownership, struct error *error)
{
    if (*source_of(ownership)->image.snapshot) {
        feature_set(ownership->config->reservation, FEATURE_OFF, "the source is a snapshot");
        return 0;
    }
    return (ownership->image->is_for_reading ? begin_reading : begin_writing)(ownership, error);
}

static bool shows_us_in_charge(const struct ownership *ownership, const struct lockers *lockers)
{
    if (ownership->state == OWNERSHIP_HELD)
        return lockers_include(lockers, ownership->image->client);
    if (ownership->state == OWNERSHIP_READING)
        return !lockers->count || lockers->key == ownership->writer_key;
    return lockers->key == ownership->local.key;
}

int ownership_check(const struct ownership *ownership, struct error *error)
{
    const char *lock = ownership->state == OWNERSHIP_HELD ? LOCK_EXCLUSIVE : LOCK_CLAIM;
    struct lockers lockers;
    int result = lockers_read(ownership->image, lock, &lockers, error);
    if (result == 0 && ownership->state != OWNERSHIP_NONE &&
        !shows_us_in_charge(ownership, &lockers))
        return OUSTED;
    return result;
}

int ownership_hand_over(struct ownership *ownership, struct error *error)
{
    if (ownership->state != OWNERSHIP_HELD)
        return 0;
    ownership->state = OWNERSHIP_HANDED_OVER;
    int result = ceph.rbd_lock_release(ownership->image->handle);
    return result < 0 ? image_fail(ownership->image, result, "unlock", error) : 0;
}

int ownership_resume(struct ownership *ownership, struct error *error)
{
    if (ownership->state != OWNERSHIP_INHERITED && ownership->state != OWNERSHIP_HANDED_OVER)
        return 0;
    const struct image *image = ownership->image;
    struct holders holders;
    int result = lockers_join_claim(image, ownership->local.key, error)
                     ?: find_holders(ownership, &holders, error);
    if (result != 0)
        return result;
    const struct locker *stranger = stranger_of(&holders);

    /* The new volume of a restart that was called off has written nothing, and is being killed. */
    if (ownership->state == OWNERSHIP_HANDED_OVER && !stranger &&
        !lockers_include(&holders.lock, image->client))
        result = evict(ownership, &holders.lock, BLOCKLIST_DEAD_SECONDS, error);
    if (result == 0)
        result =
            remove_lockers(ownership, &holders.claim, image->client, ownership->predecessor, error);
    if (result == 0)
        result = take_lock(ownership, error);
    /* `rbd flatten` and the like give the lock back when asked. A program that does not, writes. */
    if (result == -EBUSY && stranger)
        return fail(error, OUSTED, "%s at %s has taken over %s during a restart; unmount it here",
                    stranger->client, stranger->address, source_of(ownership)->text);
    return result;
}

int ownership_end(struct ownership *ownership, struct error *error)
{
    if (ownership->image->is_for_reading)
        return 0;
    struct lockers claim;
    int result = ownership_hand_over(ownership, error)
                     ?: lockers_read(ownership->image, LOCK_CLAIM, &claim, error);
    if (result == 0 && claim.key == ownership->local.key)
        result = remove_lockers(ownership, &claim, "", "", error);
    if (result == 0)
        lun_lock_forget_key(&ownership->local);
    return result;
}

void ownership_save(const struct ownership *ownership, struct parcel *state)
{
    parcel_put_fd(state, "rbd.key-file", ownership->local.fd);
    parcel_put_number(state, "rbd.key", ownership->local.key);
    parcel_put_number(state, "rbd.writer-key", ownership->writer_key);
    parcel_put_text(state, "rbd.client", ownership->image->client);
}

void ownership_inherit(struct ownership *ownership, struct parcel *state)
{
    ownership->local.fd = parcel_take_fd(state, "rbd.key-file");
    ownership->local.key = parcel_number(state, "rbd.key");
    ownership->writer_key = parcel_number(state, "rbd.writer-key");
    g_strlcpy(ownership->predecessor, parcel_text(state, "rbd.client"),
              sizeof ownership->predecessor);
    ownership->state = !ownership->image->is_for_reading        ? OWNERSHIP_INHERITED
                       : !*source_of(ownership)->image.snapshot ? OWNERSHIP_READING
                                                                : OWNERSHIP_NONE;
}
