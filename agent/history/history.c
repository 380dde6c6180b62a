#include "agent/history/history.h"

#include <string.h>
#include <xxhash.h>

#include "common/bytes.h"
#include "common/lock.h"

#define WAYS 4

/* Three million entries. All of it is scanned at an unmount, and copied if it is in use. */
#define MAX_BYTES ((uint64_t)256 << 20)

/* However much one open gained or lost, some twenty others can outweigh it. */
#define MAX_GAIN_US 100000

/* An export is a hash of its entries with this seed, and then those. A new layout needs a new seed.
 */
#define EXPORT_SEED 1
#define EXPORT_HASH_SIZE 8

/* Readers and writers have an entry each. */
struct entry {
    uint64_t hash;       /* 0: unused */
    int32_t gains_us[2]; /* the second for cold writers */
    struct pattern pattern;
};

/* The most recently used first. */
struct set {
    struct entry entries[WAYS];
};

struct history {
    pthread_mutex_t lock;
    size_t set_count;
    struct set *sets;
};

/* Numbers, as in mail.1 and m.207, tell siblings apart and say nothing of their kind. */
static const char *suffix_of(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot && dot[1 + strspn(dot + 1, "0123456789")] ? dot : "";
}

static uint64_t hash_of(enum kinship kin, uint64_t number, const char *text, enum opening opening)
{
    const uint64_t words[] = {kin, number, opening == OPENING_READER};
    return XXH3_64bits_withSeed(text, strlen(text), XXH3_64bits(words, sizeof words)) ?: 1;
}

struct history_key history_key(uint64_t directory, const char *name, uint64_t size,
                               enum opening opening)
{
    return (struct history_key){
        .hashes[KIN_SELF] = hash_of(KIN_SELF, directory, name, opening),
        .hashes[KIN_SIBLINGS] = hash_of(KIN_SIBLINGS, directory, suffix_of(name), opening),
        .hashes[KIN_SHAPE] = hash_of(KIN_SHAPE, size, suffix_of(name), opening),
        .opening = opening,
    };
}

struct history *history_new(uint64_t memory_bytes)
{
    struct history *history = g_new(struct history, 1);
    pthread_mutex_init(&history->lock, NULL);
    history->set_count = MAX(MIN(memory_bytes, MAX_BYTES) / sizeof(struct set), 1);
    history->sets = g_new0(struct set, history->set_count);
    return history;
}

void history_free(struct history *history)
{
    if (!history)
        return;
    pthread_mutex_destroy(&history->lock);
    g_free(history->sets);
    g_free(history);
}

/* Called with the lock. With `adds`, a missing entry takes the place of the least recently used. */
static struct entry *find(struct history *history, uint64_t hash, bool adds)
{
    struct entry *entries = history->sets[hash % history->set_count].entries;
    int way = 0;
    while (way < WAYS - 1 && entries[way].hash != hash)
        way++;
    if (entries[way].hash != hash && !adds)
        return NULL;
    struct entry found = entries[way].hash == hash ? entries[way] : (struct entry){.hash = hash};
    memmove(entries + 1, entries, way * sizeof found);
    entries[0] = found;
    return entries;
}

static int32_t *gain_in(struct entry *entry, const struct history_key *key)
{
    return &entry->gains_us[key->opening == OPENING_COLD_WRITER];
}

int32_t history_gain_us(struct history *history, const struct history_key *key)
{
    LOCKED(&history->lock);
    for (enum kinship kin = KIN_SELF; kin <= KIN_SIBLINGS; kin++) {
        struct entry *entry = find(history, key->hashes[kin], false);
        if (entry && *gain_in(entry, key) != 0)
            return *gain_in(entry, key);
    }
    return 0;
}

/* Each open counts a quarter less than the next. */
static void add_gain(int32_t *sum_us, int64_t gain_us)
{
    *sum_us = (int32_t)CLAMP(*sum_us - *sum_us / 4 + gain_us, -MAX_GAIN_US, MAX_GAIN_US);
}

void history_note_gain(struct history *history, const struct history_key *key, int64_t gain_us)
{
    LOCKED(&history->lock);
    int32_t *siblings = gain_in(find(history, key->hashes[KIN_SIBLINGS], true), key);
    /* Most files are like their siblings, and millions of those must not push out the others. */
    bool is_usual = *siblings == 0 ? (gain_us > 0) == (key->opening == OPENING_COLD_WRITER)
                                   : (gain_us > 0) == (*siblings > 0);
    bool stands_out = !is_usual || ABS(gain_us) >= MAX_GAIN_US;
    add_gain(siblings, gain_us);
    struct entry *self = find(history, key->hashes[KIN_SELF], stands_out);
    if (self)
        add_gain(gain_in(self, key), gain_us);
}

struct accessed_spans history_guess_pages(struct history *history, const struct history_key *key,
                                          uint64_t file_pages)
{
    LOCKED(&history->lock);
    for (enum kinship kin = KIN_SELF; kin < KIN_COUNT; kin++) {
        const struct entry *entry = find(history, key->hashes[kin], false);
        if (!entry || pattern_is_empty(&entry->pattern))
            continue;
        struct accessed_spans guess = pattern_guess(&entry->pattern, file_pages);
        if (guess.count > 0 || kin == KIN_SELF)
            return guess;
    }
    return (struct accessed_spans){0};
}

void history_note_accesses(struct history *history, const struct history_key *key,
                           const struct accesses *accesses)
{
    struct pattern first = {0};
    pattern_learn(&first, accesses, true);
    bool is_worth_an_entry = pattern_guess(&first, accesses->file_pages).count > 0;

    LOCKED(&history->lock);
    for (enum kinship kin = KIN_SELF; kin < KIN_COUNT; kin++) {
        struct entry *entry = find(history, key->hashes[kin], is_worth_an_entry);
        if (entry)
            pattern_learn(&entry->pattern, accesses, kin == KIN_SELF);
    }
}

GBytes *history_export(struct history *history)
{
    GByteArray *bytes = g_byte_array_set_size(g_byte_array_new(), EXPORT_HASH_SIZE);
    LOCKED(&history->lock);
    /* The oldest first, as an import then makes them. */
    for (int way = WAYS - 1; way >= 0; way--)
        for (size_t set = 0; set < history->set_count; set++) {
            const struct entry *entry = &history->sets[set].entries[way];
            if (entry->hash)
                g_byte_array_append(bytes, (const uint8_t *)entry, sizeof *entry);
        }
    put_le64(bytes->data, XXH3_64bits_withSeed(bytes->data + EXPORT_HASH_SIZE,
                                               bytes->len - EXPORT_HASH_SIZE, EXPORT_SEED));
    return g_byte_array_free_to_bytes(bytes);
}

bool history_import(struct history *history, GBytes *exported)
{
    size_t length;
    const uint8_t *bytes = g_bytes_get_data(exported, &length);
    if (length % sizeof(struct entry) != EXPORT_HASH_SIZE ||
        get_le64(bytes) !=
            XXH3_64bits_withSeed(bytes + EXPORT_HASH_SIZE, length - EXPORT_HASH_SIZE, EXPORT_SEED))
        return false;
    LOCKED(&history->lock);
    for (size_t at = EXPORT_HASH_SIZE; at < length; at += sizeof(struct entry)) {
        struct entry entry;
        memcpy(&entry, bytes + at, sizeof entry);
        *find(history, entry.hash, true) = entry;
    }
    return true;
}
