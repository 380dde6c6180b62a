#include "agent/volume/cache.h"

static bool belongs_on_disk(enum block_class block_class)
{
    return block_class != CLASS_JOURNAL && block_class != CLASS_STREAM && block_class != CLASS_IDLE;
}

static void move_to_disk(void *context, uint64_t number, const uint8_t *content,
                         enum block_class block_class)
{
    struct cache *cache = context;
    if (belongs_on_disk(block_class))
        disk_cache_offer(&cache->disk, number, content, block_class);
}

static void describe(struct cache *cache)
{
    g_autofree char *memory =
        g_format_size_full(cache->memory.capacity * VOLUME_BLOCK, G_FORMAT_SIZE_IEC_UNITS);
    g_autofree char *disk = g_format_size_full((uint64_t)cache->disk.table.slots * VOLUME_BLOCK,
                                               G_FORMAT_SIZE_IEC_UNITS);
    char *text = cache->disk.health.when_well;
    g_snprintf(text, FEATURE_REASON_SIZE,
               cache->disk.disk ? "%s in memory, and %s in %s" : "%s in memory", memory, disk,
               cache->options->cache_directory);
    struct feature *feature = &cache->stats->features.cache;
    if (!cache->options->cache)
        feature_set(feature, FEATURE_OFF, "cache=off");
    else if (feature->state != FEATURE_FAILED)
        feature_set(feature, FEATURE_ON, "%s", text);
}

static void init_memory(struct cache *cache, uint64_t share)
{
    const struct options *options = cache->options;
    uint64_t limit = share - MIN(share, cache->disk.table.mapped_bytes);
    block_cache_init(&cache->memory, options->cache || options->diff ? limit : 0);
    /* Deltas are best served by recency, where reads are served elsewhere or not at all. */
    cache->memory.ranks_classes = options->cache && !cache->disk.disk;
    cache->memory.on_eviction = move_to_disk;
    cache->memory.context = cache;
    describe(cache);
}

void cache_init(struct cache *cache, struct cache_disk *disk)
{
    cache->disk = (struct disk_cache){
        .disk = disk,
        .health = {.stats = cache->stats, .directory = cache->options->cache_directory},
        .seed = cache->seed,
    };
    disk_cache_init(&cache->disk);
    kept_init(&cache->kept);
    init_memory(cache, options_cache_bytes(cache->options));
}

void cache_clear(struct cache *cache)
{
    block_cache_clear(&cache->memory);
    disk_cache_clear(&cache->disk);
    fingerprints_clear(&cache->fingerprints);
    kept_clear(&cache->kept);
}

void cache_start_fingerprints(struct cache *cache)
{
    uint64_t share = options_fingerprint_bytes(cache->options);
    if (cache->has_started_fingerprints || share == 0)
        return;
    cache->has_started_fingerprints = true;
    block_cache_clear(&cache->memory);
    init_memory(cache, options_content_bytes(cache->options));
    fingerprints_init(&cache->fingerprints, share, cache->seed);
}

struct block_origin cache_classify(const struct cache *cache, uint64_t offset, bool is_stream)
{
    struct block_origin origin = cache->classes.look(cache->classes.context, offset);
    if (is_stream && origin.block_class == CLASS_DATA)
        origin.block_class = CLASS_STREAM;
    return origin;
}

enum block_class cache_class_of(const struct cache *cache, uint64_t offset,
                                enum block_class unless_kept)
{
    return kept_contains(&cache->kept, offset / VOLUME_BLOCK) ? CLASS_KEPT : unless_kept;
}

struct class_stats *cache_stats_of(const struct cache *cache, uint64_t offset,
                                   enum block_class block_class)
{
    return &cache->stats->classes[cache_class_of(cache, offset, block_class)];
}

const uint8_t *cache_base(struct cache *cache, uint64_t offset)
{
    return cache->options->diff ? block_cache_find(&cache->memory, offset) : NULL;
}

/* The journal too, for a while: each commit resembles the last. */
static bool belongs_in_memory(enum block_class block_class)
{
    return block_class != CLASS_STREAM && block_class != CLASS_IDLE;
}

/* Of streams too, since they may be copied. `print` is the content's, or NULL if not yet taken. */
static bool note_fingerprint(struct cache *cache, uint64_t number, const uint8_t *content,
                             const struct fingerprint *print, enum block_class block_class)
{
    struct fingerprints *prints = &cache->fingerprints;
    if (prints->table.slots == 0 || block_class == CLASS_JOURNAL || block_class == CLASS_IDLE)
        return false;
    struct fingerprint taken = print ? *print : fingerprints_take(prints, content);
    fingerprints_note(prints, number, &taken, block_class == CLASS_STREAM);
    return true;
}

/* To the disk at once: evictions come in bursts, and would be lost to them. */
void cache_note_read(struct cache *cache, uint64_t offset, const uint8_t *content,
                     enum block_class block_class)
{
    block_class = cache_class_of(cache, offset, block_class);
    if (belongs_in_memory(block_class))
        block_cache_add(&cache->memory, offset / VOLUME_BLOCK, content, block_class);
    move_to_disk(cache, offset / VOLUME_BLOCK, content, block_class);
    note_fingerprint(cache, offset / VOLUME_BLOCK, content, NULL, block_class);
}

/* To the disk only when it is evicted: what is written once is often written again. */
void cache_note_write(struct cache *cache, const struct piece *piece,
                      const struct fingerprint *print, uint32_t saved_bytes)
{
    uint64_t number = piece->offset / VOLUME_BLOCK;
    enum block_class block_class = cache_class_of(cache, piece->offset, piece->origin.block_class);
    stats_add(&cache->stats->classes[block_class].saved_bytes, saved_bytes);
    block_table_remove(&cache->disk.table, number, number);

    const uint8_t *content = piece->data;
    if (piece->length == VOLUME_BLOCK && belongs_in_memory(block_class))
        block_cache_add(&cache->memory, number, content, block_class);
    else
        content = block_cache_update(&cache->memory, piece->offset, piece->data, piece->length);
    if (piece->length == VOLUME_BLOCK)
        content = piece->data;

    if (!content || !note_fingerprint(cache, number, content, print, block_class))
        fingerprints_forget_bytes(&cache->fingerprints, piece->offset, piece->length);
}

static uint64_t last_block(uint64_t offset, uint64_t length)
{
    return (offset + MIN(length - 1, UINT64_MAX - offset)) / VOLUME_BLOCK;
}

static void forget_content(struct cache *cache, uint64_t first, uint64_t last)
{
    cache->forgotten[cache->generation % FORGOTTEN_RANGES].first = first;
    cache->forgotten[cache->generation++ % FORGOTTEN_RANGES].last = last;
    block_cache_forget(&cache->memory, first, last);
    block_table_remove(&cache->disk.table, first, last);
}

void cache_forget(struct cache *cache, uint64_t offset, uint64_t length)
{
    uint64_t first = offset / VOLUME_BLOCK, last = last_block(offset, length);
    forget_content(cache, first, last);
    block_table_remove(&cache->fingerprints.table, first, last);
}

bool cache_has_forgotten(const struct cache *cache, uint64_t offset, uint64_t generation)
{
    uint64_t number = offset / VOLUME_BLOCK;
    for (uint64_t n = generation; n < cache->generation; n++)
        if (cache->generation - n > FORGOTTEN_RANGES ||
            (cache->forgotten[n % FORGOTTEN_RANGES].first <= number &&
             number <= cache->forgotten[n % FORGOTTEN_RANGES].last))
            return true;
    return false;
}

void cache_forget_all(struct cache *cache)
{
    cache_forget(cache, 0, UINT64_MAX);
}

/*
 * Metadata needs room beside them, and some sets of the disk's index fill up before others. They
 * must also fit once fingerprints have taken their share.
 */
uint64_t cache_keep_limit(const struct cache *cache)
{
    uint64_t blocks = cache->disk.disk
                          ? cache->disk.table.slots
                          : block_cache_capacity(options_content_bytes(cache->options));
    return cache->options->cache ? blocks / 4 * 3 * VOLUME_BLOCK : 0;
}

int cache_keep(struct cache *cache, uint64_t offset, uint64_t length)
{
    uint64_t first = offset / VOLUME_BLOCK, last = last_block(offset, length);
    int result = kept_add(&cache->kept, first, last, cache_keep_limit(cache) / VOLUME_BLOCK);
    for (uint64_t number = first; result == 0 && number <= last; number++) {
        block_cache_set_class(&cache->memory, number, CLASS_KEPT);
        disk_cache_set_class(&cache->disk, number, CLASS_KEPT);
    }
    return result;
}

int cache_drop(struct cache *cache, uint64_t offset, uint64_t length)
{
    uint64_t first = offset / VOLUME_BLOCK, last = last_block(offset, length);
    int result = kept_remove(&cache->kept, first, last);
    if (result == 0)
        forget_content(cache, first, last);
    return result;
}

void cache_report(const struct cache *cache)
{
    struct stats *stats = cache->stats;
    for (enum block_class each = 0; each < CLASS_COUNT; each++) {
        stats_set(&stats->classes[each].memory_bytes,
                  (uint64_t)cache->memory.by_use[each].length * VOLUME_BLOCK);
        stats_set(&stats->classes[each].disk_bytes, cache->disk.table.blocks[each] * VOLUME_BLOCK);
    }
    stats_set(&stats->known_bytes, block_cache_memory(&cache->memory));
    stats_set(&stats->fingerprinted_bytes,
              block_table_count(&cache->fingerprints.table) * VOLUME_BLOCK);
    stats_set(&stats->kept_bytes, cache->kept.blocks * VOLUME_BLOCK);
}
