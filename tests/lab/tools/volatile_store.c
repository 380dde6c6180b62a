/*
 * A disk with a volatile write cache, as a FUSE file: volatile_store IMAGE FILE LOG
 *
 * IMAGE gets only what a flush has covered. LOG gets every write and flush, in order. It obeys one
 * command a line on standard input, and exits when the input ends. tests/lab/store.py describes the
 * commands, and tests/lab/crash.py reads the log.
 */
#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <linux/fuse.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include "common/bytes.h"
#include "common/util.h"
#include "fuse/connection.h"
#include "tests/lab/tools/store_file.h"

#define SECTOR 512
#define PARALLEL_DIRECT_WRITES (1 << 6) /* Linux 6.2; libfuse 3.14 cannot ask for it */

/* Also the letters of the log and of the commands. */
enum kind {
    READ = 'r',
    WRITE = 'w',
    FLUSH = 'f',
    DROP = 'd',
};

struct span {
    uint64_t offset, length;
};

struct operation {
    fuse_req_t request;
    enum kind kind;
    struct span span;
    bool is_discard;
    uint8_t data[];
};

struct trap {
    char kinds[8];
    char marker[64]; /* a write must contain it; "*" for any */
    int error;       /* 0: hold the request */
    int spare, remaining, caught;
};

struct store {
    int image_fd, log_fd;
    uint64_t size;
    uint8_t *cache; /* a private mapping of the image */
    GArray *dirty;  /* of struct span */
    GQueue held;
    struct trap trap;
};

static void record(const struct store *store, enum kind kind, struct span span)
{
    uint8_t header[16];
    put_le32(header, kind);
    put_le32(header + 4, span.length);
    put_le64(header + 8, span.offset);
    struct iovec parts[] = {{header, sizeof header}, {store->cache + span.offset, span.length}};
    insist(writev(store->log_fd, parts, 2) == (ssize_t)(sizeof header + span.length), "log");
}

static void empty_cache(struct store *store)
{
    insist(madvise(store->cache, store->size, MADV_DONTNEED) == 0, "madvise");
    g_array_set_size(store->dirty, 0);
}

static void write_to_cache(struct store *store, const struct operation *write)
{
    memcpy(store->cache + write->span.offset, write->data, write->span.length);
    struct span sectors = {.offset = round_down(write->span.offset, SECTOR)};
    sectors.length = round_up(write->span.offset + write->span.length, SECTOR) - sectors.offset;
    g_array_append_val(store->dirty, sectors);
    record(store, WRITE, sectors);
}

static void flush_cache(struct store *store)
{
    for (guint i = 0; i < store->dirty->len; i++) {
        struct span span = g_array_index(store->dirty, struct span, i);
        insist(!pwrite_all(store->image_fd, store->cache + span.offset, span.length, span.offset),
               "image");
    }
    empty_cache(store);
    record(store, FLUSH, (struct span){0});
}

static void perform(struct store *store, struct operation *operation)
{
    struct span span = operation->span;
    if (operation->kind == WRITE)
        write_to_cache(store, operation);
    else if (operation->kind == FLUSH)
        flush_cache(store);

    if (operation->kind == READ)
        fuse_reply_buf(operation->request, (char *)store->cache + span.offset, span.length);
    else if (operation->kind == WRITE && !operation->is_discard)
        fuse_reply_write(operation->request, span.length);
    else
        fuse_reply_err(operation->request, 0);
    g_free(operation);
}

static bool springs(struct trap *trap, const struct operation *operation)
{
    if (trap->remaining == 0 || !strchr(trap->kinds, (int)operation->kind))
        return false;
    if (operation->kind == WRITE && strcmp(trap->marker, "*") != 0 &&
        !memmem(operation->data, operation->span.length, trap->marker, strlen(trap->marker)))
        return false;
    if (trap->spare > 0) {
        trap->spare--;
        return false;
    }
    trap->remaining--;
    trap->caught++;
    return true;
}

/* A write without `data` is a discard. */
static void submit(fuse_req_t request, enum kind kind, struct span span, const void *data)
{
    struct store *store = fuse_req_userdata(request);
    span.offset = MIN(span.offset, store->size);
    span.length = MIN(span.length, store->size - span.offset);
    struct operation *operation = g_malloc0(sizeof *operation + (kind == WRITE ? span.length : 0));
    *operation = (struct operation){request, kind, span, .is_discard = !data};
    if (data)
        memcpy(operation->data, data, span.length);

    if (!springs(&store->trap, operation)) {
        perform(store, operation);
    } else if (store->trap.error == 0) {
        g_queue_push_tail(&store->held, operation);
    } else {
        /* As in Linux: what a failed flush could not write is gone, and the next one succeeds. */
        if (kind == FLUSH) {
            empty_cache(store);
            record(store, DROP, (struct span){0});
        }
        fuse_reply_err(request, store->trap.error);
        g_free(operation);
    }
}

#pragma GCC diagnostic ignored "-Wunused-parameter"

static void on_getattr(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *info)
{
    const struct store *store = fuse_req_userdata(request);
    struct stat status = {.st_mode = S_IFREG | 0600, .st_nlink = 1, .st_size = store->size};
    fuse_reply_attr(request, &status, CONNECTION_FOREVER_SECONDS);
}

static void on_open(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *info)
{
    struct fuse_open_out reply = {.open_flags = FOPEN_DIRECT_IO | PARALLEL_DIRECT_WRITES};
    fuse_reply_buf(request, (char *)&reply, sizeof reply);
}

static void on_read(fuse_req_t request, fuse_ino_t inode, size_t size, off_t offset,
                    struct fuse_file_info *info)
{
    submit(request, READ, (struct span){offset, size}, NULL);
}

static void on_write(fuse_req_t request, fuse_ino_t inode, const char *data, size_t size,
                     off_t offset, struct fuse_file_info *info)
{
    submit(request, WRITE, (struct span){offset, size}, data);
}

static void on_fallocate(fuse_req_t request, fuse_ino_t inode, int mode, off_t offset, off_t length,
                         struct fuse_file_info *info)
{
    if (mode & FALLOC_FL_PUNCH_HOLE)
        submit(request, WRITE, (struct span){offset, length}, NULL);
    else
        fuse_reply_err(request, EOPNOTSUPP);
}

static void on_fsync(fuse_req_t request, fuse_ino_t inode, int only_data,
                     struct fuse_file_info *info)
{
    submit(request, FLUSH, (struct span){0}, NULL);
}

static const struct fuse_lowlevel_ops operations = {
    .init = connection_tune,
    .getattr = on_getattr,
    .open = on_open,
    .read = on_read,
    .write = on_write,
    .fallocate = on_fallocate,
    .fsync = on_fsync,
};

static bool obey(struct store *store)
{
    char line[160];
    if (!fgets(line, sizeof line, stdin))
        return false;

    struct trap trap = {0};
    if (sscanf(line, "trap %7s %63s %d %d %d", trap.kinds, trap.marker, &trap.error, &trap.spare,
               &trap.remaining) == 5) {
        store->trap = trap;
    } else if (strcmp(line, "release\n") == 0) {
        store->trap.remaining = 0;
        while (store->held.length > 0)
            perform(store, g_queue_pop_tail(&store->held));
    } else {
        errno = EINVAL;
        insist(strcmp(line, "count\n") == 0, line);
    }
    printf("%d\n", store->trap.caught);
    return fflush(stdout) == 0;
}

int main(int argc, char **argv)
{
    static struct store store;
    static struct fuse_buf buffer;
    static struct fuse_session *session;

    if (argc != 4) {
        fputs("usage: volatile_store IMAGE FILE LOG\n", stderr);
        return 2;
    }
    setvbuf(stdin, NULL, _IONBF, 0);
    store.image_fd = open(argv[1], O_RDWR);
    insist(store.image_fd >= 0, argv[1]);
    store.log_fd = open(argv[3], O_WRONLY | O_CREAT | O_TRUNC, 0600);
    insist(store.log_fd >= 0, argv[3]);
    store.size = lseek(store.image_fd, 0, SEEK_END);
    store.cache = mmap(NULL, store.size, PROT_READ | PROT_WRITE, MAP_PRIVATE, store.image_fd, 0);
    insist(store.cache != MAP_FAILED, "mmap");
    store.dirty = g_array_new(false, false, sizeof(struct span));
    session = mount_file(argv[2], &operations, &store);

    struct pollfd inputs[] = {{STDIN_FILENO, POLLIN, 0}, {fuse_session_fd(session), POLLIN, 0}};
    while (!fuse_session_exited(session) && poll(inputs, 2, -1) > 0) {
        if (inputs[0].revents && !obey(&store))
            break;
        if (inputs[1].revents && connection_serve_one(session, &buffer) < 0)
            break;
    }
    return EXIT_SUCCESS;
}
