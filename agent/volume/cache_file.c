#include "agent/volume/cache_file.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/volume/queue.h"
#include "common/util.h"

#define READ_THREADS 16
#define WRITE_THREADS 8
#define STACK_SIZE (256 * KIB)

/* Enough for a disk that pauses for some tens of milliseconds. Only what is used takes memory. */
#define BUFFER_BYTES (8 * MIB)

#define CLOSE_WAIT_US US_PER_SECOND

/* Each is one write to a pipe, and so arrives whole, at one thread. */
struct order {
    struct slot_transfer transfer;
    struct slot_transfer *original; /* in the volume's memory */
};

struct outcome {
    struct slot_transfer *original;
    int64_t result;
};

/* Reads have a pipe and threads of their own, so that they never queue behind writes. */
struct cache_file {
    struct cache_disk disk; /* first, so that it leads here */
    int order_fds[2];       /* by direction */
    int outcome_fd;
    pid_t pid;
};

/* The descriptors of bassd-cache, from FIRST_FD on: a stray message must not land in a pipe. */
#define FIRST_FD (STDERR_FILENO + 1)
enum {
    READ_ORDERS_FD,
    WRITE_ORDERS_FD,
    OUTCOMES_FD,
    FILE_FD,
    HELPER_FDS
};

static uint8_t *shared_buffers;

static int carry_out(const struct slot_transfer *transfer)
{
    struct iovec vectors[TRANSFER_MAX_BLOCKS];
    for (uint32_t i = 0; i < transfer->count; i++)
        vectors[i] = (struct iovec){shared_buffers + (size_t)transfer->buffers[i] * VOLUME_BLOCK,
                                    VOLUME_BLOCK};
    ssize_t done = (transfer->direction == IO_READ ? preadv : pwritev)(
        FIRST_FD + FILE_FD, vectors, (int)transfer->count,
        (off_t)transfer->first_slot * VOLUME_BLOCK);
    if (done < 0)
        return -errno;
    if ((size_t)done == (size_t)transfer->count * VOLUME_BLOCK)
        return 0;
    return transfer->direction == IO_READ ? -ENODATA : -ENOSPC;
}

static void *serve_orders(void *orders_fd)
{
    for (struct order order;
         read(FIRST_FD + GPOINTER_TO_INT(orders_fd), &order, sizeof order) > 0;) {
        struct outcome outcome = {order.original, carry_out(&order.transfer)};
        if (write(FIRST_FD + OUTCOMES_FD, &outcome, sizeof outcome) < 0)
            break;
    }
    _exit(EXIT_SUCCESS);
}

/* It keeps no other descriptor, least of all the volume's FUSE connection. */
static _Noreturn void run_helper(int fds[HELPER_FDS])
{
    prctl(PR_SET_NAME, "bassd-cache");
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (int i = 0; i < HELPER_FDS; i++)
        fds[i] = fcntl(fds[i], F_DUPFD, FIRST_FD + HELPER_FDS);
    for (int i = 0; i < HELPER_FDS; i++)
        dup2(fds[i], FIRST_FD + i);
    if (close_range(FIRST_FD + HELPER_FDS, UINT_MAX, 0) < 0 || chdir("/") < 0)
        _exit(EXIT_FAILURE);

    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    for (int i = 1; i < READ_THREADS + WRITE_THREADS; i++) {
        int orders_fd = i < READ_THREADS ? READ_ORDERS_FD : WRITE_ORDERS_FD;
        if (pthread_create(&(pthread_t){0}, &attributes, serve_orders, GINT_TO_POINTER(orders_fd)))
            _exit(EXIT_FAILURE);
    }
    serve_orders(GINT_TO_POINTER(READ_ORDERS_FD));
    abort();
}

static void start_transfer(struct cache_disk *disk, struct slot_transfer *transfer)
{
    struct cache_file *file = (struct cache_file *)disk;
    struct order order = {*transfer, transfer};
    if (write(file->order_fds[transfer->direction], &order, sizeof order) < 0) {
        transfer->result = -errno;
        g_queue_push_tail(&disk->ended, transfer);
    }
}

/* Our ends of the pipes never block. */
static int start_helper(struct cache_file *file, int file_fd)
{
    int *ours[] = {&file->order_fds[IO_READ], &file->order_fds[IO_WRITE], &file->outcome_fd};
    int theirs[HELPER_FDS] = {-1, -1, -1, file_fd}, result = 0;
    for (int i = 0, ends[2]; i < FILE_FD && result == 0; i++) {
        if (pipe2(ends, O_CLOEXEC) < 0) {
            result = -errno;
            break;
        }
        *ours[i] = ends[i != OUTCOMES_FD];
        theirs[i] = ends[i == OUTCOMES_FD];
        fcntl(*ours[i], F_SETFL, O_NONBLOCK);
    }
    if (result == 0 && (file->pid = fork()) < 0)
        result = -errno;
    if (result == 0 && file->pid == 0)
        run_helper(theirs);
    for (int i = 0; i < FILE_FD; i++)
        close_fd(&theirs[i]);
    return result;
}

/* Sparse, so it takes space only as it fills. */
static int make_file(const struct options *options, uint64_t freed_bytes, uint64_t *size,
                     struct error *error)
{
    const char *directory = options->cache_directory;
    AUTO_CLOSE int fd = open(directory, O_TMPFILE | O_EXCL | O_RDWR | O_DIRECT | O_CLOEXEC, 0600);
    struct statvfs space;
    if (fd < 0 || fstatvfs(fd, &space) < 0)
        return fail_errno(error, "cannot make an unnamed file for direct I/O in %s", directory);
    *size = options->cache_size_bytes
                ?: MIN(space.f_bavail * space.f_frsize + freed_bytes,
                       options_largest_cache_size(options)) /
                       2;
    if (*size < MIB)
        return fail(error, -ENOSPC, "the disk under %s is full", directory);
    if (ftruncate(fd, (off_t)*size) < 0)
        return fail_errno(error, "cannot size the cache's file in %s", directory);
    return take_fd(&fd);
}

int cache_file_open(const struct options *options, uint64_t freed_bytes, struct cache_file **opened,
                    struct error *error)
{
    uint64_t size = 0;
    AUTO_CLOSE int fd = make_file(options, freed_bytes, &size, error);
    if (fd < 0)
        return fd;
    shared_buffers =
        mmap(NULL, BUFFER_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared_buffers == MAP_FAILED)
        return fail_errno(error, "cannot map the cache's buffers");

    struct cache_file *file = g_new(struct cache_file, 1);
    *file = (struct cache_file){
        .disk = {.start = start_transfer,
                 .slots = size / VOLUME_BLOCK,
                 .buffers = shared_buffers,
                 .buffer_count = BUFFER_BYTES / VOLUME_BLOCK},
        .order_fds = {-1, -1},
        .outcome_fd = -1,
    };
    int result = start_helper(file, fd);
    if (result < 0) {
        cache_file_close(file);
        return fail(error, result, "cannot start bassd-cache: %s", g_strerror(-result));
    }
    *opened = file;
    return 0;
}

void cache_file_close(struct cache_file *file)
{
    if (!file)
        return;
    if (file->pid > 0) {
        AUTO_CLOSE int pid_fd = (int)syscall(SYS_pidfd_open, file->pid, 0);
        kill(file->pid, SIGKILL);
        poll_until(&(struct pollfd){pid_fd, POLLIN, 0}, 1, now_us() + CLOSE_WAIT_US);
        waitpid(file->pid, NULL, WNOHANG);
    }
    close_fd(&file->order_fds[IO_READ]);
    close_fd(&file->order_fds[IO_WRITE]);
    close_fd(&file->outcome_fd);
    munmap(file->disk.buffers, BUFFER_BYTES);
    g_queue_clear(&file->disk.ended);
    g_free(file);
}

struct cache_disk *cache_file_disk(struct cache_file *file)
{
    return &file->disk;
}

int cache_file_poll_fd(const struct cache_file *file)
{
    return file && !file->disk.is_gone ? file->outcome_fd : -1;
}

void cache_file_collect(struct cache_file *file)
{
    struct outcome outcomes[MAX_TRANSFERS];
    ssize_t length = read(file->outcome_fd, outcomes, sizeof outcomes);
    file->disk.is_gone = length == 0;
    for (ssize_t i = 0; i < length / (ssize_t)sizeof *outcomes; i++) {
        outcomes[i].original->result = (int)outcomes[i].result;
        g_queue_push_tail(&file->disk.ended, outcomes[i].original);
    }
}
