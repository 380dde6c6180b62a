#include "fuse/overlay/modes.h"

#include <assert.h>
#include <inttypes.h>

#include "agent/files/lower.h"
#include "common/lock.h"
#include "common/log.h"
#include "fuse/overlay/learning.h"
#include "fuse/overlay/outside.h"
#include "fuse/overlay/policy.h"

bool modes_is_forwarded(const struct node *node)
{
    enum mode mode = node->mode;
    return mode == MODE_FORWARDING || (mode == MODE_PASSTHROUGH && node->direct_opens > 0);
}

/* Called with -1 before a change of the node's opens or mode, and with 1 after it. */
static void count_in_gauges(struct overlay *overlay, const struct node *node, int change)
{
    struct stats *stats = overlay->config.stats;
    if (node->opens == 0)
        return;
    stats_add(node->mode == MODE_ABSORBING ? &stats->absorbing_files : &stats->passthrough_files,
              change);
    if (modes_is_forwarded(node))
        stats_add(&stats->forwarded_files, change);
}

static bool start_passthrough(struct overlay *overlay, struct node *node)
{
    /* Every writer gets the credentials of this moment, so they must be good for no reserve. */
    if (overlay->kernel.no_passthrough || identity_assume(IDENTITY_NOBODY) < 0)
        return false;
    int backing_id = kernel_backing_open(&overlay->kernel, node->fd);
    node->backing_id = MAX(backing_id, 0);
    node->cache_is_stale |= backing_id > 0;
    return backing_id > 0;
}

/* In passthrough, root's reserve is out of reach. */
static bool needs_reserve(struct overlay *overlay, const struct open_file *file)
{
    return file->writing && file->opener.uid == 0 && flusher_space_is_short(overlay->flusher);
}

static struct verdict judge(struct overlay *overlay, const struct open_file *file, int flags,
                            struct impression impression, const struct history_key *key)
{
    if (file->append_only)
        return (struct verdict){false, "append-only"};
    const char *sharing = outside_find_sharing(overlay, file->node);
    if (sharing)
        return (struct verdict){false, sharing};
    return policy_judge(overlay->policy, file->node, flags, impression,
                        learning_gain_us(overlay->learning, key));
}

static void choose_mode(struct overlay *overlay, const struct open_file *file, int flags,
                        const struct statx *status)
{
    struct node *node = file->node;
    bool first = node->opens == 0;
    if (!first && node->mode != MODE_FORWARDING)
        return;
    /* Only we know of held writes and of their errors, so the last mode goes on. */
    if (first && node->mode != MODE_PASSTHROUGH && absorber_is_busy(file->absorber)) {
        node->reason = "opened again before its writes were settled";
        learning_note_open(overlay->learning, node, NULL, status);
        return;
    }

    struct impression impression = policy_look(node, flags, status->stx_size);
    struct history_key key = learning_key(node, status->stx_size, impression.opening);
    if (first)
        learning_note_open(overlay->learning, node, &key, status);
    struct verdict verdict = judge(overlay, file, flags, impression, &key);
    /* A passthrough mapping outlives its open, and would miss whatever we hold. */
    if (verdict.absorb && !lower_is_only_user(node->fd))
        verdict = (struct verdict){false, "still mapped, or open outside of this mount"};
    if (verdict.absorb) {
        node->mode = MODE_ABSORBING;
        node->may_be_mapped = false;
    } else if (first) {
        /* Passthrough would neither keep a file append-only, nor reach the reserve. */
        bool forwards =
            file->append_only || ((flags & O_ACCMODE) == O_RDWR && needs_reserve(overlay, file) &&
                                  lower_is_only_user(node->fd));
        bool passes = !forwards && start_passthrough(overlay, node);
        node->mode = passes ? MODE_PASSTHROUGH : MODE_FORWARDING;
    }
    node->reason = verdict.reason;
}

/*
 * In passthrough, O_DIRECT stays on even after F_SETFL, with which dd turns it off for a last
 * partial block. The reserve is not for a descriptor that can read: the kernel would serve its
 * splices from a cache that passthrough writes leave stale.
 */
static bool must_see_writes(struct overlay *overlay, const struct open_file *file, int flags)
{
    return (file->writing && flags & O_DIRECT) ||
           ((flags & O_ACCMODE) == O_WRONLY && needs_reserve(overlay, file));
}

static void log_open(const struct open_file *file, int flags)
{
    static const char *const names[] = {
        [MODE_PASSTHROUGH] = "passthrough",
        [MODE_FORWARDING] = "forwarded",
        [MODE_ABSORBING] = "absorbing",
    };
    const struct node *node = file->node;
    log_debug("overlay: open %u of node %" PRIu64 ", inode %ju, with flags %#o, is %s%s (%s)",
              node->opens, node->id, lower_inode(node->fd), (unsigned)flags,
              names[file->direct_io ? MODE_FORWARDING : node->mode],
              file->direct_io ? " past the cache" : "", node->reason);
}

static void count_by_kind(const struct open_file *file)
{
    file->node->writing_opens += file->writing;
    file->node->mappable_opens += file->mappable;
    file->node->direct_opens += file->direct_io;
}

struct open_reply modes_join(struct overlay *overlay, struct open_file *file, int flags,
                             const struct statx *status)
{
    struct node *node = file->node;
    /* As on NFS: what others have changed below us shows at the next first open. */
    bool cache_is_good =
        (overlay->exclusive && !may_change_outside(overlay, node)) || node->opens > 0;
    count_in_gauges(overlay, node, -1);
    choose_mode(overlay, file, flags, status);
    /* Only a first open: dropping the cache beside a write could let a read overtake that. */
    if (node->opens == 0 && absorber_take_lost_bytes(file->absorber))
        node->cache_is_stale = true;
    node->opens++;
    absorber_set_holding(file->absorber, node->mode == MODE_ABSORBING);

    bool passthrough = node->mode == MODE_PASSTHROUGH;
    file->direct_io = file->append_only || (passthrough && must_see_writes(overlay, file, flags));
    file->mappable = !passthrough && !file->direct_io && (flags & O_ACCMODE) == O_RDWR;
    count_by_kind(file);
    count_in_gauges(overlay, node, 1);
    log_open(file, flags);
    /* The kernel fails an open that does not match the others of its inode. */
    assert(passthrough == (node->backing_id > 0));
    return (struct open_reply){
        .backing_id = node->backing_id,
        .direct_io = file->direct_io,
        .keep_cache = !passthrough && cache_is_good && !node->cache_is_stale,
    };
}

void modes_rejoin(struct overlay *overlay, const struct open_file *file)
{
    struct node *node = file->node;
    LOCKED(&node->lock);
    struct statx status;
    if (node->opens == 0 &&
        statx(node->fd, "", AT_EMPTY_PATH, STATX_SIZE | STATX_INO, &status) == 0) {
        enum opening writer =
            node->mode == MODE_ABSORBING ? OPENING_COLD_WRITER : OPENING_WARM_WRITER;
        struct history_key key =
            learning_key(node, status.stx_size, file->writing ? writer : OPENING_READER);
        learning_note_open(overlay->learning, node, &key, &status);
    }
    count_in_gauges(overlay, node, -1);
    node->opens++;
    absorber_set_holding(file->absorber, node->mode == MODE_ABSORBING);
    count_by_kind(file);
    count_in_gauges(overlay, node, 1);
}

void modes_leave(struct overlay *overlay, const struct open_file *file)
{
    struct node *node = file->node;
    assert(node->opens > 0);
    count_in_gauges(overlay, node, -1);
    node->opens--;
    node->direct_opens -= file->direct_io;
    count_in_gauges(overlay, node, 1);
    log_debug("overlay: node %" PRIu64 " is closed, and has %u opens left", node->id, node->opens);
    /* This open did not keep the stale cache, if there was one. */
    node->cache_is_stale &= node->mode == MODE_PASSTHROUGH;
    if (node->opens > 0)
        return;

    learning_note_close(overlay->learning, node);
    node->cache_is_stale |= node->doubts_cache;
    node->doubts_cache = false;
    if (node->backing_id)
        kernel_backing_close(&overlay->kernel, node->backing_id);
    node->backing_id = 0;
    if (node->may_be_mapped && lower_is_only_user(node->fd))
        node->may_be_mapped = false;
    /* Soon, so that the descriptor is free and the next open has its choice of modes. */
    absorber_drain_soon(node->absorber);
}
