/*
 * What a mount tells its operator. The block is shared by both processes and uses no locks, so
 * that it can be read while either of them is stuck or dead.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/block_class.h"
#include "common/path_state.h"

/* X(name, help). The names are JSON fields and metrics: add to them, never rename. */
#define STATS_COUNTERS(X)                                                                     \
    X(absorbed_writes, "Writes that the overlay held and answered at once")                   \
    X(absorbed_bytes, "Bytes in absorbed writes")                                             \
    X(waits_avoided, "Absorbed partial writes that would have waited for a read")             \
    X(ring_writes, "Absorbed writes that came by a ring, without a request")                  \
    X(ring_grants, "Times that a program was granted a ring")                                 \
    X(damaged_rings, "Times that a program had overwritten its ring")                         \
    X(shared_syncs, "Syncs that were served by another's sync of the same file")              \
    X(blocked_writes, "Writes that did wait for a read, counted as their file is closed")     \
    X(prefetches, "Opens that asked for the pages that were needed last time")                \
    X(prefetched_directories, "Directories that were read ahead of a walk through a tree")    \
    X(memory_waits, "Times that a writer waited at the memory limit")                         \
    X(pacing_waits, "Times that a writer waited for a slow target to catch up")               \
    X(patch_route_bytes, "Held bytes drained as patches")                                     \
    X(sector_route_bytes, "Held bytes drained as direct sector writes")                       \
    X(cache_route_bytes, "Held bytes drained through the lower page cache")                   \
    X(drain_errors, "Writes that failed after they had returned")                             \
    X(written_bytes, "Bytes written to the volume, as blocks or patches")                     \
    X(sent_bytes, "Bytes of write data sent to the target")                                   \
    X(fetched_bytes, "Bytes read from the target")                                            \
    X(batches, "Batches sent to the mailbox")                                                 \
    X(compressed_batches, "Batches that LZ4 made smaller")                                    \
    X(flushes, "Flushes that the target completed")                                           \
    X(barriers, "Flushes that only ordered writes, and took no round trip")                   \
    X(hint_hits, "Blocks sent as a delta from an eBPF hint")                                  \
    X(hint_refusals, "Batches refused by the hash check and sent again whole")                \
    X(diff_hits, "Blocks sent as a delta against the block cache")                            \
    X(copy_hits, "Blocks sent as a delta against another block")                              \
    X(fingerprint_hits, "Blocks sent as a delta against their fingerprint")                   \
    X(twin_hits, "Of copy_hits, those whose source was found by its fingerprint")             \
    X(skipped_searches, "Blocks not searched for, since their program's data seldom repeats") \
    X(zero_hits, "Blocks sent as ranges on a zero base")                                      \
    X(whole_blocks, "Blocks sent whole")                                                      \
    X(reconnects, "Times that the connection to the target was made again")                   \
    X(failovers, "Times that another path came into use")                                     \
    X(replays, "Times that the unflushed writes were sent again")                             \
    X(target_errors, "Commands that the target failed")                                       \
    X(readahead_bytes, "Bytes read ahead from the cache's disk into memory")                  \
    X(cache_errors, "Reads and writes of the cache's disk that failed, or gave wrong data")   \
    X(freeze_timeouts, "Freezes that ended at their time limit")

#define STATS_GAUGES(X)                                                             \
    X(held_bytes, "Bytes held by the overlay")                                      \
    X(ring_bytes, "Memory of the rings that programs have")                         \
    X(queued_bytes, "Memory of writes that no flush has covered yet")               \
    X(known_bytes, "Memory of the block cache")                                     \
    X(fingerprinted_bytes, "Bytes of the volume that have fingerprints")            \
    X(kept_bytes, "Bytes that the cache was told to keep")                          \
    X(parked_requests, "Requests that wait for a thaw, for room or for their turn") \
    X(absorbing_files, "Open files in absorbing mode")                              \
    X(passthrough_files, "Open files that are not absorbing")                       \
    X(forwarded_files, "Open files that are not absorbing, but that bassd does I/O for")

/* The same, for each class of block. */
#define CLASS_COUNTERS(X)                                         \
    X(hit_bytes, "Bytes read from the cache")                     \
    X(miss_bytes, "Bytes that were read from the target instead") \
    X(written_bytes, "Bytes written to the volume")               \
    X(saved_bytes, "Bytes that deltas and copies left out, before compression")

#define CLASS_GAUGES(X)                       \
    X(memory_bytes, "Bytes cached in memory") \
    X(disk_bytes, "Bytes cached on the local disk")

/* X(name): things that are on or off, for a reason. */
#define STATS_FEATURES(X)                                    \
    X(volume) /* its process is neither stopped nor stuck */ \
    X(target) /* logged in, and the last writes succeeded */ \
    X(reservation)                                           \
    X(mailbox)                                               \
    X(barriers)                                              \
    X(bpf)                                                   \
    X(diff)                                                  \
    X(fingerprints)                                          \
    X(dedup)                                                 \
    X(cache)                                                 \
    X(classes)                                               \
    X(compress)                                              \
    X(overlay)                                               \
    X(absorb)                                                \
    X(learning)                                              \
    X(prefetch)                                              \
    X(passthrough)                                           \
    X(ring)                                                  \
    X(patch)                                                 \
    X(syncfs)

enum feature_state {
    FEATURE_OFF, /* by choice, or not to be had here */
    FEATURE_ON,
    FEATURE_PENDING, /* expected to come on by itself */
    FEATURE_FAILED,  /* should be on: the mount is degraded */
};

#define FEATURE_REASON_SIZE 256

/* One writer at a time. */
struct feature {
    _Atomic unsigned version; /* odd during a change */
    _Atomic int state;
    _Atomic char reason[FEATURE_REASON_SIZE];
};

struct path_stats {
    _Atomic int state, preference;
    _Atomic uint64_t failures;
    struct feature usable; /* for the reason why not */
};

/* Bucket i counts durations of at most 2^i microseconds; the last one takes the rest. */
#define LATENCY_BUCKETS 28

struct latency {
    _Atomic uint64_t buckets[LATENCY_BUCKETS];
    _Atomic uint64_t total_us;
};

#define X(name, help) _Atomic uint64_t name;
struct class_stats {
    CLASS_COUNTERS(X)
    CLASS_GAUGES(X)
};

struct stats {
    STATS_COUNTERS(X)
    STATS_GAUGES(X)
#undef X
    struct class_stats classes[CLASS_COUNT];
    struct path_stats paths[PATHS_MOST]; /* in the order of options_path_portal() */

    /* Moments on the clock of now_us(); 0 stands for none. */
    _Atomic uint64_t oldest_held_us;    /* when the oldest held write arrived */
    _Atomic uint64_t oldest_command_us; /* when the oldest unanswered command was sent */
    _Atomic uint64_t volume_alive_us;   /* the volume's loop last turned; at least once a second */
    _Atomic uint64_t thin_warning_us;   /* the target last said that its thin pool is running out */
    _Atomic uint64_t frozen_us;         /* when the present freeze began */

#define GROWN_NOTICE "the image has grown to %" PRIu64 " bytes: 'bassctl grow' puts that to use"
    _Atomic uint64_t grown_size; /* until then; otherwise 0 */

    struct latency fsync_latency; /* as programs see it, in the overlay */
    struct latency flush_latency; /* of the volume's flushes */
    struct latency read_latency;  /* of the volume's reads */
    struct {
#define X(name) struct feature name;
        STATS_FEATURES(X)
#undef X
    } features;
};

/* Zeroed memory that stays shared across fork(); NULL if there is none. */
struct stats *stats_new(void);
void stats_free(struct stats *stats);

/* Callers often add a condition, and even adding zero would take the line from the other cores. */
static inline void stats_add(_Atomic uint64_t *counter, uint64_t amount)
{
    if (amount != 0)
        atomic_fetch_add_explicit(counter, amount, memory_order_relaxed);
}

static inline void stats_set(_Atomic uint64_t *gauge, uint64_t value)
{
    atomic_store_explicit(gauge, value, memory_order_relaxed);
}

void latency_record(struct latency *latency, uint64_t duration_us);

void feature_set(struct feature *feature, enum feature_state state, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
enum feature_state feature_get(const struct feature *feature, char reason[FEATURE_REASON_SIZE]);
