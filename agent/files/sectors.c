#include "agent/files/sectors.h"

#include <errno.h>
#include <fcntl.h>
#include <libaio.h>
#include <string.h>

#include "agent/files/lock.h"
#include "agent/files/lower.h"
#include "common/util.h"

#define DEPTH 128

struct sector_writer {
    pthread_mutex_t lock;
    GQueue idle_contexts;
};

/* Transfers between the file and one buffer, in which the sectors lie packed in order. */
struct transfers {
    struct iocb *list;
    size_t count;
};

struct sector_writer *sector_writer_new(void)
{
    struct sector_writer *writer = g_new0(struct sector_writer, 1);
    pthread_mutex_init(&writer->lock, NULL);
    return writer;
}

void sector_writer_free(struct sector_writer *writer)
{
    if (!writer)
        return;
    for (io_context_t context; (context = g_queue_pop_head(&writer->idle_contexts));)
        io_destroy(context);
    g_free(writer);
}

static io_context_t borrow_context(struct sector_writer *writer)
{
    LOCKED(&writer->lock);
    io_context_t context = g_queue_pop_head(&writer->idle_contexts);
    return context || io_setup(DEPTH, &context) == 0 ? context : NULL;
}

static void return_context(struct sector_writer *writer, io_context_t context)
{
    LOCKED(&writer->lock);
    g_queue_push_head(&writer->idle_contexts, context);
}

/* Adds sectors that may overlap or touch the last transfer, which then grows. */
static void add_transfer(struct transfers *transfers, struct iocb next)
{
    if (transfers->count > 0) {
        struct io_iocb_common *last = &transfers->list[transfers->count - 1].u.c;
        if (next.u.c.offset <= last->offset + (long long)last->nbytes) {
            last->nbytes = next.u.c.offset + next.u.c.nbytes - last->offset;
            return;
        }
    }
    transfers->list[transfers->count++] = next;
}

/* Goes on after an error, and returns the first one once nothing is in flight. */
static int run_transfers(io_context_t context, const struct transfers *transfers)
{
    int result = 0;
    for (size_t next = 0, in_flight = 0; next < transfers->count || in_flight > 0;) {
        struct iocb *batch[DEPTH];
        size_t size = MIN(DEPTH - in_flight, transfers->count - next);
        for (size_t i = 0; i < size; i++)
            batch[i] = &transfers->list[next + i];
        int submitted = size > 0 ? io_submit(context, (long)size, batch) : 0;
        if (submitted < 0) {
            result = result ?: -EOPNOTSUPP;
            next = transfers->count;
        } else {
            next += submitted;
            in_flight += submitted;
        }

        struct io_event events[DEPTH];
        long wanted = (long)(next < transfers->count ? (in_flight + 3) / 4 : in_flight);
        int done = in_flight > 0 ? io_getevents(context, wanted, DEPTH, events, NULL) : 0;
        for (int i = 0; i < done; i++, in_flight--) {
            long status = (long)events[i].res;
            if (status != (long)events[i].obj->u.c.nbytes && result == 0)
                result = status >= 0 || status == -EINVAL ? -EOPNOTSUPP : (int)status;
        }
    }
    return result;
}

/* Sets where each range goes in the buffer, and returns the size of that. */
static size_t lay_out(uint32_t sector_size, struct range *const *ranges, size_t count,
                      size_t *positions)
{
    size_t size = 0;
    uint64_t previous_end = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t start = round_down(ranges[i]->offset, sector_size);
        uint64_t end = round_up(range_end(ranges[i]), sector_size);
        size += end - MAX(start, previous_end);
        positions[i] = size - (end - ranges[i]->offset);
        previous_end = end;
    }
    return size;
}

static void plan_transfers(int fd, uint32_t sector_size, const struct range *range, uint8_t *place,
                           struct transfers *reads, struct transfers *writes)
{
    uint64_t start = round_down(range->offset, sector_size);
    uint64_t end = round_up(range_end(range), sector_size), last = end - sector_size;
    uint8_t *sectors = place - (range->offset - start);
    struct iocb transfer;
    if (start != range->offset) {
        io_prep_pread(&transfer, fd, sectors, sector_size, (long long)start);
        add_transfer(reads, transfer);
    }
    if (end != range_end(range)) {
        io_prep_pread(&transfer, fd, sectors + (last - start), sector_size, (long long)last);
        add_transfer(reads, transfer);
    }
    io_prep_pwrite(&transfer, fd, sectors, end - start, (long long)start);
    add_transfer(writes, transfer);
}

static int read_modify_write(io_context_t context, int fd, uint32_t sector_size,
                             struct range *const *ranges, size_t count)
{
    size_t *positions = g_new(size_t, count);
    size_t size = lay_out(sector_size, ranges, count, positions);
    uint8_t *buffer = g_aligned_alloc(size, 1, RANGE_PAGE_SIZE);
    struct transfers reads = {.list = g_new(struct iocb, 2 * count)};
    struct transfers writes = {.list = g_new(struct iocb, count)};
    for (size_t i = 0; i < count; i++)
        plan_transfers(fd, sector_size, ranges[i], buffer + positions[i], &reads, &writes);

    /* One unreadable sector must not cost the other ranges: another route can try each. */
    int result = -EOPNOTSUPP;
    if (run_transfers(context, &reads) == 0) {
        for (size_t i = 0; i < count; i++)
            memcpy(buffer + positions[i], ranges[i]->data, ranges[i]->length);
        result = run_transfers(context, &writes);
    }
    g_free(writes.list);
    g_free(reads.list);
    g_aligned_free(buffer);
    g_free(positions);
    return result;
}

int sectors_write(struct sector_writer *writer, int fd, uint32_t sector_size,
                  struct range *const *ranges, size_t count)
{
    AUTO_CLOSE int direct_fd = lower_reopen(fd, O_RDWR | O_DIRECT | O_NOATIME);
    io_context_t context = direct_fd < 0 ? NULL : borrow_context(writer);
    if (!context)
        return -EOPNOTSUPP;
    int result = read_modify_write(context, direct_fd, sector_size, ranges, count);
    return_context(writer, context);
    return result;
}
