#include "fuse/overlay/grants.h"

#include "agent/files/rings.h"
#include "common/lock.h"
#include "fuse/overlay/callers.h"
#include "fuse/overlay/policy.h"
#include "fuse/overlay/ring_gate.h"
#include "fuse/overlay/ring_users.h"

static bool could_use_ring(const struct open_file *file, uint32_t flags)
{
    return file->node->mode == MODE_ABSORBING && file->writing && !file->direct_io &&
           ring_gate_allows_flags(flags);
}

bool grants_want_closes(fuse_req_t request, const struct open_file *file, int flags)
{
    return !overlay_of(request)->no_rings && could_use_ring(file, flags) &&
           ring_user_is_sequential(fuse_req_ctx(request)->pid);
}

static struct ring *ring_of(struct overlay *overlay, const struct open_file *file)
{
    struct node *node = file->node;
    LOCKED(&node->lock);
    if (!node->ring)
        node->ring = ring_new(file->absorber, overlay->config.stats);
    return node->ring;
}

static unsigned count_opens(struct node *node)
{
    LOCKED(&node->lock);
    return node->opens;
}

/* In this order: the others may be changed by a request, until it leaves the gate. */
static const char *find_conflict(const struct open_file *file)
{
    struct node *node = file->node;
    struct stat status;
    if (ring_gate_is_busy(node))
        return "another request for it was under way";
    if (count_opens(node) > 1)
        return "it is open more than once";
    if (fstat(node->fd, &status) < 0 || status.st_mode & (S_ISUID | S_ISGID))
        return "it has a set-ID bit";
    return NULL;
}

static const char *find_obstacle(struct overlay *overlay, const struct open_file *file,
                                 const struct ring_call *call)
{
    if (overlay->no_rings)
        return overlay->no_rings;
    if (!could_use_ring(file, call->file_flags))
        return "it is open with O_APPEND, O_SYNC, O_DSYNC or O_DIRECT";
    if (!policy_pays_to_drop_cache(file->node, call->writes))
        return "the kernel has cached too much of it to drop that yet";
    return find_conflict(file);
}

static bool holds_wanted_bytes(const struct open_file *file, const struct ring_call *call)
{
    uint8_t bytes[RING_MAX_READ];
    return file->mappable && call->length <= sizeof bytes && call->offset <= INT64_MAX &&
           absorber_read_held(file->absorber, bytes, call->length, call->offset);
}

static bool is_meant(const struct open_file *file, const struct ring_call *call)
{
    struct stat status;
    return fstat(file->node->fd, &status) == 0 && status.st_ino == call->inode;
}

static enum ring_answer refuse(struct ring *ring, const char *reason)
{
    ring_note_refusal(ring, reason);
    return RING_DECLINED;
}

static enum ring_answer attach(fuse_req_t request, struct ring *ring, struct ring_call *call)
{
    struct rings *rings = overlay_of(request)->rings;
    uid_t user = caller_of(request).uid;
    const char *obstacle = rings_find_limit(rings, ring, user);
    if (!obstacle && call->memory_fd < 0)
        return RING_NEEDS_MEMORY;
    AUTO_CLOSE int memory_fd = -1;
    if (!obstacle)
        obstacle =
            ring_user_open_memory(fuse_req_ctx(request)->pid, user, call->memory_fd, &memory_fd);
    if (obstacle)
        return refuse(ring, obstacle);
    call->grant = rings_attach(rings, ring, memory_fd, user);
    return call->grant ? RING_DONE : RING_DECLINED;
}

static uint32_t assurances_for(fuse_req_t request, const struct open_file *file)
{
    /* After a writeback has failed, the kernel ends a close with that error, and sends no FLUSH. */
    bool closes_revoke =
        file->reports_closes && overlay_of(request)->config.stats->drain_errors == 0;
    pid_t reader = file->reading_thread;
    bool is_only_reader = reader == NO_THREAD || reader == fuse_req_ctx(request)->pid;
    return (closes_revoke ? RING_CLOSES_REVOKE : 0) | (is_only_reader ? RING_NO_OTHER_READER : 0);
}

enum ring_answer grants_ask(fuse_req_t request, struct open_file *file, struct ring_call *call)
{
    struct overlay *overlay = overlay_of(request);
    if (file->node->mode != MODE_ABSORBING || !file->writing || !is_meant(file, call) ||
        (call->length > 0 && !holds_wanted_bytes(file, call)))
        return RING_DECLINED;
    struct ring *ring = ring_of(overlay, file);
    const char *obstacle = find_obstacle(overlay, file, call);
    if (obstacle)
        return refuse(ring, obstacle);

    call->grant = ring_grant_again(ring, call->grant);
    enum ring_answer answer = call->grant ? RING_DONE : attach(request, ring, call);
    if (answer != RING_DONE)
        return answer;
    file->has_had_ring = true;
    /* Again: a request that came since the first look may have found no grant to revoke. */
    if ((obstacle = find_conflict(file))) {
        ring_revoke(ring, obstacle);
        return RING_DECLINED;
    }
    /* It is the program that drops the cache, and we take its word only while it has the file. */
    file->node->doubts_cache = true;
    absorber_note_nothing_above(file->absorber);
    stats_add(&overlay->config.stats->ring_grants, 1);
    call->assurances = assurances_for(request, file);
    return RING_DONE;
}

void grants_note_read(fuse_req_t request, struct open_file *file)
{
    /* Those outside of our PID namespace all have the number 0. */
    pid_t thread = fuse_req_ctx(request)->pid ?: SEVERAL_THREADS, earlier = NO_THREAD;
    if (!atomic_compare_exchange_strong(&file->reading_thread, &earlier, thread) &&
        earlier != thread)
        file->reading_thread = SEVERAL_THREADS;
}

void grants_note_write(struct overlay *overlay, const struct open_file *file)
{
    if (file->has_had_ring)
        rings_open(overlay->rings, file->node->ring);
}

void grants_note_close(struct overlay *overlay, const struct open_file *file)
{
    if (file->has_had_ring)
        rings_detach(overlay->rings, file->node->ring);
}

const char *grants_obstacle(const struct node *node)
{
    const struct ring *ring = node->ring;
    if (node->mode != MODE_ABSORBING)
        return "it is not absorbing";
    return ring ? ring_obstacle(ring) : RING_NOT_ASKED_FOR;
}
