/*
 * A cheap, repeatable load on one file; tests/bench/workloads/blocks.py describes the arguments.
 *
 * The file is cut into slots, and each operation takes the next slot of a seeded shuffle. So no
 * write finds its page cached by an earlier one, until every slot has had its turn.
 */
#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <inttypes.h>
#include <libaio.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#include <xxhash.h>

#include "common/util.h"

#define PAGE_BYTES 4096
#define MAX_DEPTH 256
#define NS_PER_SECOND 1e9
/* A latency keeps its top six bits, which makes percentiles good to 3%. */
#define STEPS_PER_DOUBLING 32
#define BUCKETS (64 * STEPS_PER_DOUBLING)

static gint64 span, slot_bytes, size, align = 1, count, seed = 1, direct_depth;
static gboolean sequential, writing, reading, reading_at_once;

static const GOptionEntry arguments[] = {
    {"write", 0, 0, G_OPTION_ARG_NONE, &writing, "write, then fsync", NULL},
    {"read", 0, 0, G_OPTION_ARG_NONE, &reading, "read; with --write, the slots written", NULL},
    {"read-at-once", 0, 0, G_OPTION_ARG_NONE, &reading_at_once, "read back each write", NULL},
    {"span", 0, 0, G_OPTION_ARG_INT64, &span, "the part of the file to use", "BYTES"},
    {"slot", 0, 0, G_OPTION_ARG_INT64, &slot_bytes, "the size of a slot", "BYTES"},
    {"size", 0, 0, G_OPTION_ARG_INT64, &size, "the size of an operation", "BYTES"},
    {"align", 0, 0, G_OPTION_ARG_INT64, &align, "of an operation within its slot", "BYTES"},
    {"sequential", 0, 0, G_OPTION_ARG_NONE, &sequential, "take the slots in order", NULL},
    {"count", 0, 0, G_OPTION_ARG_INT64, &count, "the number of operations", "N"},
    {"direct", 0, 0, G_OPTION_ARG_INT64, &direct_depth, "write with O_DIRECT", "DEPTH"},
    {"seed", 0, 0, G_OPTION_ARG_INT64, &seed, "of the offsets and the data", "N"},
    {0},
};

struct job {
    int fd;
    uint32_t *slots;
    uint64_t random;
    int64_t done;
    uint64_t latencies[BUCKETS], total_latency_ns;
    uint64_t digest; /* of all that was read */
};

static void require(bool condition, const char *what)
{
    if (!condition) {
        fprintf(stderr, "load: %s: %s\n", what, strerror(errno));
        exit(1);
    }
}

static uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * (uint64_t)NS_PER_SECOND + now.tv_nsec;
}

/* A counter, scrambled by one wide multiplication. */
static uint64_t next_random(uint64_t *state)
{
    *state += 0x9e3779b97f4a7c15;
    __uint128_t product = (__uint128_t)*state * (*state ^ 0xd1342543de82ef95);
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static uint64_t *new_buffer(void)
{
    uint64_t *buffer = aligned_alloc(PAGE_BYTES, round_up(slot_bytes, PAGE_BYTES));
    require(buffer, "allocate");
    return buffer;
}

static void fill(struct job *job, uint64_t *buffer)
{
    uint64_t state = next_random(&job->random);
    for (int64_t i = 0, words = (size + 7) / 8; i < words; i++)
        buffer[i] = next_random(&state);
}

static void shuffle_slots(struct job *job)
{
    job->slots = g_new0(uint32_t, span / slot_bytes);
    for (uint32_t i = 0; i < span / slot_bytes; i++) {
        uint32_t other = sequential ? i : next_random(&job->random) % (i + 1);
        job->slots[i] = job->slots[other];
        job->slots[other] = i;
    }
}

static off_t slot_offset(const struct job *job, int64_t operation)
{
    return job->slots[operation % (span / slot_bytes)] * slot_bytes;
}

static off_t next_offset(struct job *job)
{
    uint64_t places = (slot_bytes - size) / align + 1;
    return slot_offset(job, job->done++) + next_random(&job->random) % places * align;
}

static void record(struct job *job, uint64_t started_ns)
{
    uint64_t latency_ns = now_ns() - started_ns;
    int shift = 63 - __builtin_clzll(latency_ns / STEPS_PER_DOUBLING | 1);

    job->latencies[shift * STEPS_PER_DOUBLING + (latency_ns >> shift)]++;
    job->total_latency_ns += latency_ns;
}

static double percentile_us(const struct job *job, double share)
{
    double left = share * (double)job->done;
    int bucket = 0;

    while ((left -= (double)job->latencies[bucket]) > 0)
        bucket++;
    int shift = MAX(bucket / STEPS_PER_DOUBLING - 1, 0);
    return (double)((uint64_t)(bucket - shift * STEPS_PER_DOUBLING) << shift) / 1000;
}

static void run_buffered(struct job *job, uint64_t *buffer)
{
    while (job->done < count) {
        off_t offset = next_offset(job);
        if (writing)
            fill(job, buffer);
        uint64_t started_ns = now_ns();
        ssize_t moved =
            writing ? pwrite(job->fd, buffer, size, offset) : pread(job->fd, buffer, size, offset);
        if (reading_at_once && moved == size)
            moved = pread(job->fd, buffer, size, offset);
        record(job, started_ns);
        require(moved == size, writing ? "write" : "read");
        if (!writing || reading_at_once)
            job->digest = XXH3_64bits_withSeed(buffer, size, job->digest);
    }
}

struct request {
    struct iocb iocb;
    uint64_t *buffer, started_ns;
};

static void submit(struct job *job, io_context_t context, struct request *request)
{
    off_t offset = next_offset(job);

    fill(job, request->buffer);
    io_prep_pwrite(&request->iocb, job->fd, request->buffer, size, offset);
    request->started_ns = now_ns();
    errno = -io_submit(context, 1, &(struct iocb *){&request->iocb});
    require(errno == -1, "io_submit");
}

static void run_direct(struct job *job)
{
    static struct request requests[MAX_DEPTH];
    io_context_t context = 0;

    errno = -io_setup(direct_depth, &context);
    require(errno == 0, "io_setup");
    for (int i = 0; i < direct_depth && job->done < count; i++) {
        requests[i].buffer = new_buffer();
        submit(job, context, &requests[i]);
    }
    for (int64_t completed = 0; completed < job->done; completed++) {
        struct io_event event;
        errno = EIO;
        require(io_getevents(context, 1, 1, &event, NULL) == 1 && (long)event.res == size, "write");
        struct request *request = (struct request *)event.obj;
        record(job, request->started_ns);
        if (job->done < count)
            submit(job, context, request);
    }
}

static void read_back(struct job *job, uint64_t *buffer)
{
    for (int64_t i = 0; i < job->done; i++) {
        require(pread(job->fd, buffer, slot_bytes, slot_offset(job, i)) == slot_bytes, "read");
        job->digest = XXH3_64bits_withSeed(buffer, slot_bytes, job->digest);
    }
}

static const char *parse_arguments(int argc, char **argv)
{
    g_autoptr(GOptionContext) context = g_option_context_new("FILE");

    g_option_context_add_main_entries(context, arguments, NULL);
    bool valid = g_option_context_parse(context, &argc, &argv, NULL) && argc == 2 &&
                 (writing || (reading && !direct_depth)) && size > 0 && size <= slot_bytes &&
                 slot_bytes <= span && align > 0 && count > 0 && direct_depth <= MAX_DEPTH;
    errno = EINVAL;
    require(valid, "arguments (see --help)");
    return argv[1];
}

int main(int argc, char **argv)
{
    static struct job job;
    const char *path = parse_arguments(argc, argv);
    uint64_t *buffer = new_buffer();

    job.random = seed;
    shuffle_slots(&job);

    uint64_t started_ns = now_ns();
    job.fd =
        open(path, (writing ? O_RDWR | O_CREAT : O_RDONLY) | (direct_depth ? O_DIRECT : 0), 0644);
    require(job.fd >= 0, path);
    if (!sequential)
        posix_fadvise(job.fd, 0, 0, POSIX_FADV_RANDOM);
    if (direct_depth)
        run_direct(&job);
    else
        run_buffered(&job, buffer);
    if (writing && reading)
        read_back(&job, buffer);
    require(!writing || fsync(job.fd) == 0, "fsync");
    require(close(job.fd) == 0, "close");

    printf("{\"operations\": %" PRId64 ", \"seconds\": %.6f, \"mean_us\": %.3f, "
           "\"median_us\": %.3f, \"p99_us\": %.3f, \"digest\": \"%" PRIx64 "\"}\n",
           job.done, (double)(now_ns() - started_ns) / NS_PER_SECOND,
           (double)job.total_latency_ns / 1000 / (double)job.done, percentile_us(&job, 0.5),
           percentile_us(&job, 0.99), job.digest);
    free(buffer);
    return 0;
}
