#include "agent/probe/cache_trial.h"

#include <math.h>

#include "agent/probe/model.h"
#include "agent/probe/model_cache.h"
#include "common/block_class.h"

struct read_sums {
    double reads, bytes;
};

struct candidate {
    uint64_t size_bytes;
    struct model_cache *cache;
    struct read_sums all, hits; /* estimated from the blocks that the cache follows */
};

struct stream {
    uint64_t end, bytes;
    uint64_t last_use;
};

struct cache_trial {
    uint64_t asked_bytes;
    uint64_t reads, read_bytes;
    struct candidate candidates[MAX_CACHE_SIZES]; /* the smallest first */
    unsigned count;
    struct stream streams[FOLLOWED_STREAMS];
    uint64_t uses;
};

static void add_candidate(struct cache_trial *trial, uint64_t size_bytes)
{
    trial->candidates[trial->count++] = (struct candidate){
        .size_bytes = size_bytes,
        .cache = model_cache_new(size_bytes / PROBE_PAGE_SIZE),
    };
}

struct cache_trial *cache_trial_start(uint64_t asked_bytes)
{
    struct cache_trial *trial = g_new0(struct cache_trial, 1);
    trial->asked_bytes = asked_bytes;
    uint64_t last_bytes = 0, size_bytes = SMALLEST_USUAL_CACHE_BYTES;
    for (int i = 0; i < USUAL_CACHE_SIZES; i++, last_bytes = size_bytes, size_bytes *= 4) {
        if (last_bytes < asked_bytes && asked_bytes < size_bytes)
            add_candidate(trial, asked_bytes);
        add_candidate(trial, size_bytes);
    }
    if (asked_bytes > last_bytes)
        add_candidate(trial, asked_bytes);
    return trial;
}

/* Returns how long the sequential run was that the transfer carries on. */
static uint64_t extend_stream(struct cache_trial *trial, const struct transfer *transfer)
{
    struct stream *chosen = trial->streams;
    for (struct stream *stream = trial->streams; stream < trial->streams + FOLLOWED_STREAMS;
         stream++) {
        if (stream->end == transfer->device_offset) {
            chosen = stream;
            break;
        }
        if (stream->last_use < chosen->last_use)
            chosen = stream;
    }
    uint64_t earlier = chosen->end == transfer->device_offset ? chosen->bytes : 0;
    *chosen = (struct stream){
        .end = transfer->device_offset + transfer->length,
        .bytes = earlier + transfer->length,
        .last_use = ++trial->uses,
    };
    return earlier;
}

static enum cache_rank rank_of(struct cache_trial *trial, const struct transfer *transfer)
{
    if (transfer->block_class == CLASS_METADATA)
        return RANK_METADATA;
    if (transfer->block_class != CLASS_DATA)
        return RANK_PASSING;
    uint64_t kept_bytes = transfer->is_write ? WRITE_STREAM_BYTES : READ_STREAM_BYTES;
    return extend_stream(trial, transfer) < kept_bytes ? RANK_DATA : RANK_PASSING;
}

static void add_read(struct read_sums *sums, double reads, uint32_t length)
{
    sums->reads += reads;
    sums->bytes += reads * length;
}

static void try_on(struct candidate *candidate, const struct transfer *transfer,
                   enum cache_rank rank)
{
    uint64_t first = transfer->device_offset / PROBE_PAGE_SIZE;
    uint64_t blocks =
        (transfer->device_offset + transfer->length - 1) / PROBE_PAGE_SIZE - first + 1;
    uint64_t represented_blocks = 0;
    bool is_hit = true;
    for (uint64_t i = 0; i < blocks; i++) {
        if (!model_cache_follows(candidate->cache, first + i))
            continue;
        represented_blocks += model_cache_weight(candidate->cache);
        is_hit &= model_cache_use(candidate->cache, first + i,
                                  i < transfer->small_pages ? RANK_SMALL : rank);
    }
    if (transfer->is_write)
        return;
    double reads = (double)represented_blocks / blocks;
    add_read(&candidate->all, reads, transfer->length);
    if (is_hit)
        add_read(&candidate->hits, reads, transfer->length);
}

void cache_trial_add(struct cache_trial *trial, const struct transfer *transfer)
{
    if (!transfer->length)
        return;
    if (!transfer->is_write) {
        trial->reads++;
        trial->read_bytes += transfer->length;
    }
    enum cache_rank rank = rank_of(trial, transfer);
    for (unsigned i = 0; i < trial->count; i++)
        try_on(&trial->candidates[i], transfer, rank);
}

void cache_trial_finish(struct cache_trial *trial, struct cache_results *results)
{
    *results = (struct cache_results){trial->reads, trial->read_bytes, .count = trial->count};
    for (unsigned i = 0; i < trial->count; i++) {
        const struct candidate *candidate = &trial->candidates[i];
        /* Only the shares come from the sample, so that no saving exceeds what was read. */
        results->sizes[i] = (struct cache_result){
            .size_bytes = candidate->size_bytes,
            .is_asked = candidate->size_bytes == trial->asked_bytes,
            .hits = llround(trial->reads * share(candidate->hits.reads, candidate->all.reads)),
            .hit_bytes =
                llround(trial->read_bytes * share(candidate->hits.bytes, candidate->all.bytes)),
        };
        model_cache_free(candidate->cache);
    }
    g_free(trial);
}
