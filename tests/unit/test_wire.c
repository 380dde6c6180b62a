/* Deltas, packing and receiving, against a plain array of bytes. */
#include "tests/unit/unit.h"

#include <errno.h>

#include "agent/volume/delta.h"
#include "common/packing.h"
#include "target/receiver.h"
#include "tests/colliding_prefix.h"
#include "tests/unit/memory_store.h"

#define INSTANCE 0x1122334455667788
#define BLOCKS (MEMORY_STORE_SIZE / VOLUME_BLOCK)

static const struct wire_key first_key = {{1}}, second_key = {{2}};

struct pair {
    struct memory_store memory;
    struct receiver *receiver;
    struct packer *packer;
    struct record_writer writer;
    GRand *random;
    const struct wire_key *key; /* of the epoch; NULL for version 1 */
    uint64_t epoch, sequence;
    size_t length;
    uint8_t message[WIRE_MAX_MESSAGE];
};

static enum wire_result deliver(struct pair *pair)
{
    /* An exact copy, so that ASan sees a read past the end. */
    g_autofree uint8_t *copy = g_memdup2(pair->message, pair->length);
    return receiver_take(pair->receiver, copy, pair->length);
}

static enum wire_result send_plain(struct pair *pair, struct wire_header header, const void *body)
{
    header.payload_length = header.body_length;
    wire_put_header(pair->message, &header, body);
    memcpy(pair->message + WIRE_HEADER_SIZE, body, header.body_length);
    pair->length = WIRE_HEADER_SIZE + header.body_length;
    return deliver(pair);
}

static enum wire_result open_epoch(struct pair *pair, uint64_t epoch)
{
    pair->length = wire_put_open_message(pair->message, INSTANCE, epoch, pair->key);
    return deliver(pair);
}

static void reopen(struct pair *pair, const struct wire_key *key)
{
    pair->key = key;
    assert_int_equal(open_epoch(pair, ++pair->epoch), WIRE_DONE);
}

static struct wire_header next_header(struct pair *pair, uint8_t flags, size_t body_length)
{
    uint16_t version = pair->key ? WIRE_NEWEST_VERSION : WIRE_OLDEST_VERSION;
    return (struct wire_header){version,     WIRE_BATCH, flags,       0,
                                body_length, INSTANCE,   pair->epoch, ++pair->sequence};
}

static void begin(struct pair *pair)
{
    pair->writer = packer_begin(pair->packer, WIRE_MAX_MESSAGE);
}

static void pack(struct pair *pair, uint8_t flags)
{
    pair->length =
        packer_finish(pair->packer, &pair->writer, next_header(pair, flags, 0), pair->message);
}

static enum delta_method add(struct pair *pair, uint64_t offset, const uint8_t *data,
                             uint32_t length, struct delta_means means)
{
    struct piece *piece = g_malloc(sizeof *piece + length);
    *piece = (struct piece){.offset = offset, .length = length};
    memcpy(piece->data, data, length);
    means.key = pair->key;
    enum delta_method method = delta_encode(&pair->writer, piece, means);
    g_free(piece);
    return method;
}

static void scramble(struct pair *pair, uint8_t *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++)
        bytes[i] = g_rand_int(pair->random);
}

static int set_up(void **state)
{
    struct pair *pair = *state = g_new0(struct pair, 1);
    memory_store_init(&pair->memory);
    pair->random = g_rand_new_with_seed(1);
    scramble(pair, pair->memory.bytes, MEMORY_STORE_SIZE);
    pair->receiver = receiver_new(&pair->memory.store, INSTANCE);
    pair->packer = packer_new(true);
    pair->key = &first_key;
    return open_epoch(pair, ++pair->epoch);
}

static int tear_down(void **state)
{
    struct pair *pair = *state;
    receiver_free(pair->receiver);
    packer_free(pair->packer);
    g_rand_free(pair->random);
    g_free(pair);
    return 0;
}

static void mark(struct hint *hint, uint32_t start, uint32_t end)
{
    for (uint32_t grain = start / 8; grain < (end + 7) / 8; grain++)
        hint->words[grain / 64] |= UINT64_C(1) << (grain % 64);
}

static enum delta_method add_random_change(struct pair *pair, uint8_t *model, uint32_t block)
{
    GRand *random = pair->random;
    uint8_t *content = model + block * VOLUME_BLOCK;
    bool whole = g_rand_boolean(random);
    uint32_t start = whole ? 0 : g_rand_int_range(random, 0, VOLUME_BLOCK);
    uint32_t end = whole ? VOLUME_BLOCK : g_rand_int_range(random, start, VOLUME_BLOCK) + 1;

    struct hint hint = {0};
    if (g_rand_int_range(random, 0, 5) == 0) {
        memset(content + start, g_rand_boolean(random) ? 0 : 'x', end - start);
        mark(&hint, start, end);
    }
    for (int changes = g_rand_int_range(random, 0, 12); changes > 0; changes--) {
        uint32_t at = g_rand_int_range(random, start, end);
        uint32_t length = g_rand_int_range(random, 1, 2 << g_rand_int_range(random, 0, 10));
        length = MIN(length, end - at);
        scramble(pair, content + at, length);
        mark(&hint, at, at + length);
    }
    uint64_t offset = block * VOLUME_BLOCK + start;
    struct delta_means means = {
        .cached = g_rand_boolean(random) ? pair->memory.bytes + offset : NULL,
        .hint = whole && g_rand_boolean(random) ? &hint : NULL,
        .zeros = g_rand_boolean(random),
    };
    return add(pair, offset, content + start, end - start, means);
}

static void random_batches_agree_with_a_model(void **state)
{
    struct pair *pair = *state;
    g_autofree uint8_t *model = g_memdup2(pair->memory.bytes, MEMORY_STORE_SIZE);
    unsigned used[DELTA_BY_ZEROS + 1] = {0};
    for (int round = 0; round < 1500; round++) {
        begin(pair);
        uint32_t block = g_rand_int(pair->random);
        for (int count = g_rand_int_range(pair->random, 0, 40); count > 0; count--)
            used[add_random_change(pair, model, (block += 27) % BLOCKS)]++;
        pack(pair, 0);
        assert_int_equal(deliver(pair), WIRE_DONE);
        assert_int_equal(memcmp(pair->memory.bytes, model, MEMORY_STORE_SIZE), 0);
        if (round % 400 == 399)
            packer_forget(pair->packer);
    }
    for (size_t method = 0; method < G_N_ELEMENTS(used); method++)
        assert_true(used[method] > 100);
}

/* Blocks made of stretches of other blocks, some of which the same batch changes. */
static void random_copies_agree_with_a_model(void **state)
{
    struct pair *pair = *state;
    g_autofree uint8_t *model = g_memdup2(pair->memory.bytes, MEMORY_STORE_SIZE);
    struct options options = {.source.kind = SOURCE_ISCSI,
                              .diff = true,
                              .dedup = true,
                              .memory_bytes = 2 * MEMORY_STORE_SIZE};
    struct stats stats = {0};
    struct cache cache = {.options = &options, .stats = &stats};
    struct queue queue;
    cache_init(&cache, NULL);
    queue_init(&queue, 512);
    queue_set_mailbox(&queue, true);
    struct copy_search search = {.cache = &cache, .queue = &queue};

    unsigned copied = 0;
    for (int round = 0; round < 1000; round++) {
        begin(pair);
        for (int count = 0; count < 8; count++) {
            uint32_t offset = g_rand_int_range(pair->random, 0, BLOCKS) * VOLUME_BLOCK;
            for (int parts = g_rand_int_range(pair->random, 1, 9); parts > 0; parts--) {
                uint32_t start = g_rand_int_range(pair->random, 0, VOLUME_BLOCK);
                uint32_t length = g_rand_int_range(pair->random, 0, VOLUME_BLOCK - start) + 1;
                memmove(model + offset + start,
                        model + g_rand_int_range(pair->random, 0, MEMORY_STORE_SIZE - length),
                        length);
            }
            scramble(pair, model + offset + count * 400, 400);
            uint32_t cut = count == 0 ? g_rand_int_range(pair->random, 0, 999) : 0;
            if (cut > 0)
                memcpy(model + offset, pair->memory.bytes + offset, cut);
            queue_add(&queue, &(struct block_write){offset + cut, VOLUME_BLOCK - cut,
                                                    model + offset + cut, .hint = NULL});

            bool first = queue_turn(&queue, queue.newest) == TURN_GO;
            struct piece *piece = queue_take(&queue, &queue.lanes[LANE_BATCH].head);
            struct delta_means means = {first ? cache_base(&cache, piece->offset) : NULL,
                                        NULL,
                                        true,
                                        &search,
                                        .key = pair->key,
                                        .sources = queue.copy_sources};
            copied += delta_encode(&pair->writer, piece, means) == DELTA_BY_COPIES;
            cache_note_write(&cache, piece, NULL, 0);
        }
        pack(pair, 0);
        assert_int_equal(deliver(pair), WIRE_DONE);
        assert_int_equal(memcmp(pair->memory.bytes, model, MEMORY_STORE_SIZE), 0);
        while (queue.oldest) {
            queue_mark_stored(&queue, queue.oldest);
            g_free(queue_pop_durable(&queue, queue.oldest->sequence));
        }
        if (round % 50 == 0)
            cache_forget(&cache, 0, MEMORY_STORE_SIZE / 2);
    }
    assert_true(copied > 2000);
    queue_clear(&queue);
    cache_clear(&cache);
}

static void a_wrong_hint_makes_the_whole_batch_write_nothing(void **state)
{
    struct pair *pair = *state;
    uint8_t content[VOLUME_BLOCK];
    memcpy(content, pair->memory.bytes, sizeof content);
    content[10] ^= 1;
    content[3000] ^= 1;
    struct hint hint = {0};
    mark(&hint, 10, 11);

    begin(pair);
    add(pair, 8192, (const uint8_t *)"first", 5, (struct delta_means){0});
    assert_int_equal(add(pair, 0, content, sizeof content, (struct delta_means){.hint = &hint}),
                     DELTA_BY_HINT);
    pack(pair, WIRE_FLUSH);
    assert_int_equal(deliver(pair), WIRE_HASH_MISMATCH);
    assert_int_equal(pair->memory.writes + pair->memory.syncs, 0);
    assert_int_equal(receiver_status(pair->receiver).result, WIRE_HASH_MISMATCH);

    /* The compression history outlives a refusal. */
    begin(pair);
    add(pair, 0, content, sizeof content, (struct delta_means){0});
    pack(pair, WIRE_FLUSH);
    assert_int_equal(deliver(pair), WIRE_DONE);
    assert_memory_equal(pair->memory.bytes, content, sizeof content);
    assert_int_equal(pair->memory.syncs, 1);
}

static void a_fresh_block_goes_on_zeros_despite_its_hint(void **state)
{
    struct pair *pair = *state;
    uint8_t content[VOLUME_BLOCK] = "a new file";
    struct hint hint = {0};
    mark(&hint, 0, 10);
    begin(pair);
    assert_int_equal(add(pair, 0, content, sizeof content, (struct delta_means){.hint = &hint}),
                     DELTA_BY_ZEROS);
    assert_true(pair->writer.length < 32);
}

static void a_repeat_of_an_earlier_batch_costs_little(void **state)
{
    struct pair *pair = *state;
    uint8_t content[VOLUME_BLOCK];
    scramble(pair, content, sizeof content);
    for (int round = 0; round < 400; round++) {
        begin(pair);
        add(pair, round % BLOCKS * VOLUME_BLOCK, content, sizeof content, (struct delta_means){0});
        pack(pair, 0);
        assert_int_equal(deliver(pair), WIRE_DONE);
        assert_true(round == 0 || pair->length < 512);
    }
}

static void older_epochs_repeats_and_other_instances_are_refused(void **state)
{
    struct pair *pair = *state;
    const uint8_t body[] = {0, 1 << 2, 'x'};
    struct wire_header header = next_header(pair, 0, sizeof body);
    assert_int_equal(send_plain(pair, header, body), WIRE_DONE);
    assert_int_equal(send_plain(pair, header, body), WIRE_STALE);

    header = next_header(pair, 0, sizeof body);
    header.instance++;
    assert_int_equal(send_plain(pair, header, body), WIRE_STALE);

    assert_int_equal(open_epoch(pair, 1), WIRE_STALE);
    assert_int_equal(open_epoch(pair, UINT64_MAX), WIRE_STALE);
    assert_int_equal(open_epoch(pair, 2), WIRE_DONE);
    assert_int_equal(send_plain(pair, next_header(pair, 0, sizeof body), body), WIRE_STALE);
    assert_int_equal(pair->memory.writes, 1);
}

static void a_damaged_or_cut_message_writes_nothing(void **state)
{
    struct pair *pair = *state;
    begin(pair);
    add(pair, 100, pair->memory.bytes, 60, (struct delta_means){0});
    pack(pair, 0);
    size_t length = pair->length;
    for (size_t bit = 0; bit < 8 * length; bit++) {
        pair->message[bit / 8] ^= 1 << bit % 8;
        assert_int_not_equal(deliver(pair), WIRE_DONE);
        pair->message[bit / 8] ^= 1 << bit % 8;
    }
    for (pair->length = 0; pair->length < length; pair->length++)
        assert_int_equal(deliver(pair), WIRE_MALFORMED);
    assert_int_equal(pair->memory.writes, 0);
    assert_int_equal(deliver(pair), WIRE_DONE);
}

#define GOOD_RECORD "\x00\x04x"
#define HASH "01234567"
#define ASSERT_MALFORMED(tail)                                                                  \
    assert_int_equal(                                                                           \
        send_plain(pair, next_header(pair, 0, sizeof(GOOD_RECORD tail) - 1), GOOD_RECORD tail), \
        WIRE_MALFORMED)

static void records_out_of_bounds_write_nothing(void **state)
{
    struct pair *pair = *state;
    ASSERT_MALFORMED("\x03\x04x");                            /* before the start */
    ASSERT_MALFORMED("\xfc\xff\x1f\x08xy");                   /* over the end */
    ASSERT_MALFORMED("\x02\x00");                             /* an empty span */
    ASSERT_MALFORMED("\x00\x00\x00\x00");                     /* two barriers */
    ASSERT_MALFORMED("\x00\x86\x80\x01" HASH "\x00");         /* a span of 4097 */
    ASSERT_MALFORMED("\x00\x07\x07" HASH "\x00");             /* seven copies */
    ASSERT_MALFORMED("\x00\x07\x01\x01\x01\x00" HASH "\x00"); /* a copy beyond its span */
    ASSERT_MALFORMED("\x00\x07\x01\x00\x01\x03" HASH "\x00"); /* from before the start */
    ASSERT_MALFORMED("\x00\x08x");                            /* missing data */
    ASSERT_MALFORMED("\x00\x22" HASH "\x04\x07\x02xy");       /* a range beyond its span */
    ASSERT_MALFORMED("\x00\x22" HASH "\x03\x00\x02xy");       /* a range beyond its record */
    ASSERT_MALFORMED("\x80\x80\x80\x80\x80\x80\x80\x80\x80\x02\x04x"); /* 65 bits */
    assert_int_equal(pair->memory.writes, 0);
}

static void a_small_batch_cannot_ask_for_unbounded_work(void **state)
{
    struct pair *pair = *state;
    static const uint8_t zeros[VOLUME_BLOCK];
    uint64_t check = wire_span_check(pair->key, zeros, VOLUME_BLOCK);
    const struct record records[] = {
        {RECORD_ON_ZEROS, VOLUME_BLOCK, 0, check, zeros, 0, {0}},
        {RECORD_WHOLE, 1, 0, 0, zeros, 1, {0}},
    };
    for (size_t i = 0; i < 2 * G_N_ELEMENTS(records); i++) {
        const struct record *record = &records[i / 2];
        begin(pair);
        while (records_have_room(&pair->writer, record->span))
            records_put(&pair->writer, record);
        if (i % 2)
            records_put(&pair->writer, record);
        pack(pair, 0);
        assert_int_equal(deliver(pair), i % 2 ? WIRE_MALFORMED : WIRE_DONE);
    }
}

static void a_failed_sync_shows_in_the_status(void **state)
{
    struct pair *pair = *state;
    pair->memory.sync_result = -ENOSPC;
    assert_int_equal(send_plain(pair, next_header(pair, WIRE_FLUSH, 0), ""), WIRE_IO_ERROR);

    struct wire_status status = receiver_status(pair->receiver), read;
    uint8_t page[WIRE_STATUS_SIZE];
    wire_put_status(page, &status);
    assert_true(wire_get_status(page, &read));
    assert_int_equal(read.result, WIRE_IO_ERROR);
    assert_int_equal(read.error_number, ENOSPC);
    assert_int_equal(read.sequence, pair->sequence);
    assert_int_equal(read.volume_size, MEMORY_STORE_SIZE);
}

static void nothing_behind_a_barrier_is_written_unless_its_sync_succeeds(void **state)
{
    struct pair *pair = *state;
    memcpy(pair->memory.bytes, "--", 2);
    begin(pair);
    add(pair, 0, (const uint8_t *)"a", 1, (struct delta_means){0});
    records_put_barrier(&pair->writer);
    add(pair, 1, (const uint8_t *)"b", 1, (struct delta_means){0});
    pack(pair, WIRE_FLUSH);
    pair->memory.sync_result = -EIO;
    assert_int_equal(deliver(pair), WIRE_IO_ERROR);
    assert_memory_equal(pair->memory.bytes, "a-", 2);

    const uint8_t body[] = {0, 1 << 2, 'a', 0, 0, 0, 1 << 2, 'b'};
    pair->memory.sync_result = 0;
    pair->memory.syncs = 0;
    assert_int_equal(send_plain(pair, next_header(pair, WIRE_FLUSH, sizeof body), body), WIRE_DONE);
    assert_memory_equal(pair->memory.bytes, "ab", 2);
    assert_int_equal(pair->memory.syncs, 2);
}

/* The example in the appendix of the SipHash paper. */
static void the_keyed_check_is_siphash_2_4(G_GNUC_UNUSED void **state)
{
    struct wire_key key = {{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}};
    assert_int_equal(wire_span_check(&key, key.bytes, 15), 0xa129ca6149be45e5);
    assert_int_equal(wire_span_check(NULL, key.bytes, 15), wire_hash(key.bytes, 15));
}

/* Sends a block as no change to what the target has in its place. */
static enum wire_result send_as_unchanged(struct pair *pair, const uint8_t *block)
{
    begin(pair);
    assert_int_equal(add(pair, 0, block, VOLUME_BLOCK, (struct delta_means){.cached = block}),
                     DELTA_BY_DIFFERENCE);
    pack(pair, 0);
    return deliver(pair);
}

static void a_crafted_collision_passes_only_in_version_1(void **state)
{
    struct pair *pair = *state;
    uint8_t *planted = pair->memory.bytes, meant[VOLUME_BLOCK];
    for (int round = 0; round < 100; round++) {
        scramble(pair, planted, VOLUME_BLOCK);
        memcpy(meant, planted, VOLUME_BLOCK);
        fill_colliding_prefix(planted, round);
        fill_colliding_prefix(meant, g_rand_int(pair->random));

        reopen(pair, NULL);
        assert_int_equal(send_as_unchanged(pair, meant), WIRE_DONE);
        assert_memory_not_equal(planted, meant, VOLUME_BLOCK);

        reopen(pair, &first_key);
        pair->memory.writes = 0;
        assert_int_equal(send_as_unchanged(pair, meant), WIRE_HASH_MISMATCH);
        assert_int_equal(pair->memory.writes, 0);
    }
}

static void only_the_key_of_the_epoch_counts(void **state)
{
    struct pair *pair = *state;
    reopen(pair, &second_key);
    pair->key = &first_key;
    assert_int_equal(open_epoch(pair, pair->epoch), WIRE_STALE);
    assert_int_equal(send_as_unchanged(pair, pair->memory.bytes), WIRE_HASH_MISMATCH);
    pair->key = &second_key;
    assert_int_equal(send_as_unchanged(pair, pair->memory.bytes), WIRE_DONE);
}

static void a_batch_may_be_older_than_its_open_but_not_newer(void **state)
{
    struct pair *pair = *state;
    pair->key = NULL;
    assert_int_equal(send_as_unchanged(pair, pair->memory.bytes), WIRE_DONE);

    reopen(pair, NULL);
    pair->key = &first_key;
    assert_int_equal(send_as_unchanged(pair, pair->memory.bytes), WIRE_MALFORMED);
    assert_int_equal(receiver_status(pair->receiver).result, WIRE_MALFORMED);
    assert_int_equal(pair->memory.writes, 1);
}

static void an_open_has_a_whole_key_in_version_2_and_none_before(void **state)
{
    struct pair *pair = *state;
    static const uint8_t body[2 * WIRE_KEY_SIZE];
    for (uint16_t version = 1; version <= 2; version++)
        for (uint32_t length = 0; length <= sizeof body; length++) {
            struct wire_header header = {version, WIRE_OPEN, .body_length = length,
                                         .instance = INSTANCE, .epoch = pair->epoch + 1};
            bool fits = length == (version == 2 ? WIRE_KEY_SIZE : 0);
            assert_int_equal(send_plain(pair, header, body), fits ? WIRE_DONE : WIRE_MALFORMED);
            pair->epoch += fits;
        }
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(random_batches_agree_with_a_model),
        TEST(random_copies_agree_with_a_model),
        TEST(a_wrong_hint_makes_the_whole_batch_write_nothing),
        TEST(a_fresh_block_goes_on_zeros_despite_its_hint),
        TEST(a_repeat_of_an_earlier_batch_costs_little),
        TEST(older_epochs_repeats_and_other_instances_are_refused),
        TEST(a_damaged_or_cut_message_writes_nothing),
        TEST(records_out_of_bounds_write_nothing),
        TEST(a_small_batch_cannot_ask_for_unbounded_work),
        TEST(a_failed_sync_shows_in_the_status),
        TEST(nothing_behind_a_barrier_is_written_unless_its_sync_succeeds),
        TEST(the_keyed_check_is_siphash_2_4),
        TEST(a_crafted_collision_passes_only_in_version_1),
        TEST(only_the_key_of_the_epoch_counts),
        TEST(a_batch_may_be_older_than_its_open_but_not_newer),
        TEST(an_open_has_a_whole_key_in_version_2_and_none_before),
    };
    return cmocka_run_group_tests_name("wire", tests, NULL, NULL);
}
