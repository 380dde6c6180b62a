/*
 * async_io and sector_io, on a stand-in for libaio that finishes transfers in any order and fails
 * on demand. The integration tests of bass-target and of the sector route use the real one.
 */
#include <errno.h>
#include <glib.h>
#include <libaio.h>
#include <stdbool.h>
#include <string.h>

#include "common/sector_io.h"
#include "tests/unit/unit.h"

#define SECTOR ((uint64_t)512)
#define SECTORS 8192
#define SIZE (SECTORS * SECTOR)
#define MANY 1000

static struct kernel {
    uint8_t disk[SIZE];
    struct iocb in_flight[ASYNC_IO_DEPTH];
    size_t in_flight_count, most_in_flight;
    unsigned sectors_read, sectors_written;
    bool moody;         /* takes only some requests, and is interrupted */
    bool first_hangs;   /* the first request finishes only when it is alone */
    unsigned submitted; /* at `refuse_at`, io_submit() starts to fail */
    unsigned refuse_at;
    uint64_t bad_offset; /* a transfer in `bad_direction` that covers it ends with `bad_result` */
    enum io_direction bad_direction;
    long bad_result;
} kernel;

static struct sector_file file = {.sector_size = SECTOR};
static struct io_failure failure;
static unsigned progress_calls;
static GRand *chance;
static uint8_t memory[SIZE];

static uint32_t below(uint64_t limit)
{
    return g_rand_int_range(chance, 0, (int32_t)limit);
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): they are libaio's
int io_setup(G_GNUC_UNUSED int depth, G_GNUC_UNUSED io_context_t *context)
{
    return 0;
}

int io_destroy(G_GNUC_UNUSED io_context_t context)
{
    return 0;
}

int io_submit(G_GNUC_UNUSED io_context_t context, long count, struct iocb *requests[])
{
    if (kernel.moody && kernel.in_flight_count > 0 && below(3) == 0)
        return -EAGAIN;
    int taken = kernel.moody ? 1 + (int)below(count) : (int)count;
    taken = (int)MIN((unsigned)taken, kernel.refuse_at - kernel.submitted);
    assert_true(kernel.in_flight_count + taken <= ASYNC_IO_DEPTH);
    for (int i = 0; i < taken; i++)
        kernel.in_flight[kernel.in_flight_count++] = *requests[i];
    kernel.submitted += taken;
    kernel.most_in_flight = MAX(kernel.most_in_flight, kernel.in_flight_count);
    return taken > 0 ? taken : -ENOMEM;
}

static long carry_out(const struct iocb *request)
{
    uint64_t offset = request->u.c.offset, length = request->u.c.nbytes;
    enum io_direction direction = request->aio_lio_opcode == IO_CMD_PWRITE ? IO_WRITE : IO_READ;
    assert_true(length > 0 && (offset | length) % SECTOR == 0 && offset + length <= SIZE);
    if (direction == kernel.bad_direction && kernel.bad_offset - offset < length)
        return kernel.bad_result;
    if (direction == IO_WRITE) {
        memcpy(kernel.disk + offset, request->u.c.buf, length);
        kernel.sectors_written += length / SECTOR;
    } else {
        memcpy(request->u.c.buf, kernel.disk + offset, length);
        kernel.sectors_read += length / SECTOR;
    }
    return (long)length;
}

int io_getevents(G_GNUC_UNUSED io_context_t context, long least, G_GNUC_UNUSED long most,
                 struct io_event *events, G_GNUC_UNUSED struct timespec *timeout)
{
    assert_in_range(least, 1, kernel.in_flight_count);
    if (kernel.moody && below(3) == 0)
        return below(2) ? -EINTR : 0;
    for (long i = 0; i < least; i++) {
        size_t hung = kernel.first_hangs && kernel.in_flight_count > 1;
        if (kernel.first_hangs && !hung)
            assert_int_equal(kernel.submitted, MANY);
        struct iocb *request = &kernel.in_flight[hung + below(kernel.in_flight_count - hung)];
        events[i] = (struct io_event){.data = request->data, .res = carry_out(request)};
        *request = kernel.in_flight[--kernel.in_flight_count];
    }
    return (int)least;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

static void count_progress(void *calls)
{
    ++*(unsigned *)calls;
}

static int set_up(G_GNUC_UNUSED void **state)
{
    chance = g_rand_new_with_seed(1);
    memset(&kernel, 0, sizeof kernel);
    kernel.refuse_at = UINT_MAX;
    kernel.bad_offset = SIZE;
    progress_calls = 0;
    for (size_t i = 0; i < SIZE; i++) {
        kernel.disk[i] = i % 251;
        memory[i] = i % 241;
    }
    return async_io_new(count_progress, &progress_calls, &file.io);
}

static int tear_down(G_GNUC_UNUSED void **state)
{
    async_io_free(file.io);
    g_rand_free(chance);
    return 0;
}

static void spoil(enum io_direction direction, uint64_t offset, long result)
{
    kernel.bad_direction = direction;
    kernel.bad_offset = offset;
    kernel.bad_result = result;
}

/* Each of the first MANY sectors, by itself. */
static int run_many(enum io_direction direction)
{
    struct extent extents[MANY];
    for (size_t i = 0; i < MANY; i++)
        extents[i] = (struct extent){i * SECTOR, SECTOR, memory + i * SECTOR};
    int result = async_io_run(file.io, 0, direction, extents, MANY, &failure);
    assert_int_equal(kernel.in_flight_count, 0);
    return result;
}

static void one_slow_transfer_does_not_hold_up_the_rest(G_GNUC_UNUSED void **state)
{
    kernel.first_hangs = true;
    assert_int_equal(run_many(IO_READ), 0);
    assert_int_equal(kernel.most_in_flight, ASYNC_IO_DEPTH);
    assert_memory_equal(memory, kernel.disk, MANY * SECTOR);
    assert_true(progress_calls >= MANY / ASYNC_IO_DEPTH);
}

static void a_failed_read_is_named_and_ends_the_reading(G_GNUC_UNUSED void **state)
{
    spoil(IO_READ, 3 * SECTOR, -EIO);
    assert_int_equal(run_many(IO_READ), -EIO);
    assert_true(failure.direction == IO_READ && failure.offset == 3 * SECTOR &&
                failure.length == SECTOR);
    assert_true(kernel.submitted < MANY);
}

static void a_failed_write_does_not_cost_the_others(G_GNUC_UNUSED void **state)
{
    spoil(IO_WRITE, 3 * SECTOR, -ENOSPC);
    assert_int_equal(run_many(IO_WRITE), -ENOSPC);
    assert_true(failure.direction == IO_WRITE && failure.offset == 3 * SECTOR);
    assert_int_equal(kernel.sectors_written, MANY - 1);
}

static void what_the_kernel_refuses_or_cuts_short_is_unsupported(G_GNUC_UNUSED void **state)
{
    kernel.refuse_at = 200;
    assert_int_equal(run_many(IO_WRITE), -EOPNOTSUPP);
    assert_int_equal(failure.offset, 200 * SECTOR);

    kernel.refuse_at = UINT_MAX;
    spoil(IO_WRITE, 0, -EINVAL);
    assert_int_equal(run_many(IO_WRITE), -EOPNOTSUPP);
    spoil(IO_WRITE, 0, SECTOR - 1);
    assert_int_equal(run_many(IO_WRITE), -EOPNOTSUPP);
}

static void a_write_reads_only_the_sectors_that_it_covers_in_part(G_GNUC_UNUSED void **state)
{
    /* Sector 2 is covered by two extents together. */
    struct extent extents[] = {{2 * SECTOR + 9, 2 * SECTOR, memory}, {100, 2 * SECTOR, memory}};
    spoil(IO_READ, 2 * SECTOR, -EIO);
    assert_int_equal(sector_io_run(&file, IO_WRITE, extents, 2, &failure), 0);
    assert_int_equal(kernel.sectors_read, 2);
    assert_int_equal(kernel.sectors_written, 5);
}

static void nothing_is_written_around_an_unreadable_sector(G_GNUC_UNUSED void **state)
{
    struct extent extents[] = {{0, SECTOR, memory}, {7 * SECTOR + 1, 12, memory}};
    spoil(IO_READ, 7 * SECTOR, -EIO);
    assert_int_equal(sector_io_run(&file, IO_WRITE, extents, 2, &failure), -EIO);
    assert_true(failure.direction == IO_READ && failure.offset == 7 * SECTOR);
    assert_int_equal(kernel.sectors_written, 0);
}

static void random_extents_agree_with_a_model(G_GNUC_UNUSED void **state)
{
    static uint8_t model[SIZE], read[SIZE];
    memcpy(model, kernel.disk, SIZE);
    kernel.moody = true;
    for (unsigned round = 0; round < 90; round++) {
        /* Crowded, scattered, and end to end for more than one transfer takes. */
        struct extent writes[MANY], reads[MANY];
        uint64_t end = 0, used = 0;
        size_t count = 1 + below(MANY);
        for (size_t i = 0; i < count; i++) {
            uint64_t places[] = {below(50 * SECTOR), below(SIZE - 4096), end};
            uint32_t length = 1 + below(round % 2 ? 4096 : 40);
            writes[i] = (struct extent){places[round % 3], length, memory + below(SIZE - length)};
            reads[i] = (struct extent){writes[i].offset, length, read + used};
            memcpy(model + writes[i].offset, writes[i].data, length);
            end = extent_end(&writes[i]);
            used += length;
        }
        assert_int_equal(sector_io_run(&file, IO_WRITE, writes, count, &failure), 0);
        assert_int_equal(memcmp(kernel.disk, model, SIZE), 0);
        assert_int_equal(sector_io_run(&file, IO_READ, reads, count, &failure), 0);
        for (size_t i = 0; i < count; i++)
            assert_int_equal(memcmp(reads[i].data, model + reads[i].offset, reads[i].length), 0);
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(one_slow_transfer_does_not_hold_up_the_rest),
        TEST(a_failed_read_is_named_and_ends_the_reading),
        TEST(a_failed_write_does_not_cost_the_others),
        TEST(what_the_kernel_refuses_or_cuts_short_is_unsupported),
        TEST(a_write_reads_only_the_sectors_that_it_covers_in_part),
        TEST(nothing_is_written_around_an_unreadable_sector),
        TEST(random_extents_agree_with_a_model),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
