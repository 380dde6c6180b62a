/*
 * A disk whose reads take time or fail, as a FUSE file: slow_store IMAGE FILE
 *
 * Writes reach IMAGE at once. FILE has a page cache, as a file on ext4 has: a partial write to an
 * uncached page reads it first. O_DIRECT goes past that cache. The program obeys one command a line
 * on standard input, and exits when the input ends. tests/lab/slow_store.py describes the commands.
 */
#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/util.h"
#include "fuse/connection.h"
#include "tests/lab/tools/store_file.h"

#define SECTOR 512
#define BLOCK 4096
#define SECTORS_PER_BLOCK (BLOCK / SECTOR)

struct read {
    fuse_req_t request;
    uint64_t offset, length, due_us;
};

struct counts {
    unsigned reads, failed_reads, most_in_flight;
};

struct store {
    int image_fd;
    uint64_t size;
    uint64_t delay_us;
    unsigned depth;       /* how many reads the disk works on at once; 0 for all */
    GQueue reads;         /* in flight, the oldest first */
    uint8_t *bad_sectors; /* a bit for each sector; a block with any of them set is unreadable */
    struct counts counts;
};

static bool is_readable(const struct store *store, uint64_t offset, uint64_t length)
{
    for (uint64_t block = offset / BLOCK; block * BLOCK < offset + length; block++)
        if (store->bad_sectors[block])
            return false;
    return true;
}

static void heal(struct store *store, uint64_t offset, uint64_t length)
{
    uint64_t end = MIN(offset + length, store->size) / SECTOR;
    for (uint64_t sector = round_up(offset, SECTOR) / SECTOR; sector < end; sector++)
        store->bad_sectors[sector / SECTORS_PER_BLOCK] &= ~(1 << sector % SECTORS_PER_BLOCK);
}

static void finish_read(struct store *store, const struct read *read)
{
    if (!is_readable(store, read->offset, read->length)) {
        store->counts.failed_reads++;
        fuse_reply_err(read->request, EIO);
        return;
    }
    g_autofree char *data = g_malloc(read->length + 1);
    insist(pread_all(store->image_fd, data, read->length, read->offset) == 0, "image");
    fuse_reply_buf(read->request, data, read->length);
}

/* Returns when the next read is due. */
static uint64_t finish_due_reads(struct store *store)
{
    for (struct read *read; (read = g_queue_peek_head(&store->reads));) {
        if (read->due_us > now_us())
            return read->due_us;
        finish_read(store, read);
        g_free(g_queue_pop_head(&store->reads));
    }
    return UINT64_MAX;
}

#pragma GCC diagnostic ignored "-Wunused-parameter"

static void on_init(void *userdata, struct fuse_conn_info *info)
{
    connection_tune(userdata, info);
    info->want |= FUSE_CAP_WRITEBACK_CACHE;
}

static void on_getattr(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *info)
{
    const struct store *store = fuse_req_userdata(request);
    struct stat status = {.st_mode = S_IFREG | 0600, .st_nlink = 1, .st_size = store->size};
    fuse_reply_attr(request, &status, CONNECTION_FOREVER_SECONDS);
}

/* The kernel sends the file's times with each sync, and the sync fails if they are refused. */
static void on_setattr(fuse_req_t request, fuse_ino_t inode, struct stat *wanted, int which,
                       struct fuse_file_info *info)
{
    on_getattr(request, inode, info);
}

static void on_open(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *info)
{
    info->direct_io = (info->flags & O_DIRECT) != 0;
    info->keep_cache = 1;
    fuse_reply_open(request, info);
}

static void on_read(fuse_req_t request, fuse_ino_t inode, size_t size, off_t offset,
                    struct fuse_file_info *info)
{
    struct store *store = fuse_req_userdata(request);
    uint64_t start_us = now_us();
    if (store->depth > 0 && store->reads.length >= store->depth) {
        const struct read *ahead =
            g_queue_peek_nth(&store->reads, store->reads.length - store->depth);
        start_us = MAX(start_us, ahead->due_us);
    }
    struct read read = {request, MIN((uint64_t)offset, store->size), 0, start_us + store->delay_us};
    read.length = MIN(size, store->size - read.offset);
    g_queue_push_tail(&store->reads, g_memdup2(&read, sizeof read));
    store->counts.reads++;
    store->counts.most_in_flight = MAX(store->counts.most_in_flight, store->reads.length);
}

static void on_write(fuse_req_t request, fuse_ino_t inode, const char *data, size_t size,
                     off_t offset, struct fuse_file_info *info)
{
    struct store *store = fuse_req_userdata(request);
    insist(pwrite_all(store->image_fd, data, size, offset) == 0, "image");
    heal(store, offset, size);
    fuse_reply_write(request, size);
}

static void on_fallocate(fuse_req_t request, fuse_ino_t inode, int mode, off_t offset, off_t length,
                         struct fuse_file_info *info)
{
    struct store *store = fuse_req_userdata(request);
    int error = fallocate(store->image_fd, mode, offset, length) < 0 ? errno : 0;
    if (error == 0 && (mode & FALLOC_FL_PUNCH_HOLE))
        heal(store, offset, length);
    fuse_reply_err(request, error);
}

static void on_fsync(fuse_req_t request, fuse_ino_t inode, int only_data,
                     struct fuse_file_info *info)
{
    fuse_reply_err(request, 0);
}

static const struct fuse_lowlevel_ops operations = {
    .init = on_init,
    .getattr = on_getattr,
    .setattr = on_setattr,
    .open = on_open,
    .read = on_read,
    .write = on_write,
    .fallocate = on_fallocate,
    .fsync = on_fsync,
};

static bool obey(struct store *store)
{
    char line[80];
    if (!fgets(line, sizeof line, stdin))
        return false;

    uint64_t offset;
    errno = EINVAL;
    if (sscanf(line, "spoil %" SCNu64, &offset) == 1) {
        insist(offset < store->size, line);
        store->bad_sectors[offset / BLOCK] = UINT8_MAX;
    } else if (strcmp(line, "reset\n") == 0) {
        store->counts = (struct counts){0};
    } else if (sscanf(line, "delay %" SCNu64 " %u", &store->delay_us, &store->depth) != 2) {
        insist(strcmp(line, "count\n") == 0, line);
    }
    printf("%u %u %u\n", store->counts.reads, store->counts.failed_reads,
           store->counts.most_in_flight);
    return fflush(stdout) == 0;
}

int main(int argc, char **argv)
{
    static struct store store;
    static struct fuse_buf buffer;
    static struct fuse_session *session;

    if (argc != 3) {
        fputs("usage: slow_store IMAGE FILE\n", stderr);
        return 2;
    }
    setvbuf(stdin, NULL, _IONBF, 0);
    store.image_fd = open(argv[1], O_RDWR);
    insist(store.image_fd >= 0, argv[1]);
    store.size = lseek(store.image_fd, 0, SEEK_END);
    store.bad_sectors = g_malloc0(store.size / BLOCK + 1);
    session = mount_file(argv[2], &operations, &store);

    struct pollfd inputs[] = {{STDIN_FILENO, POLLIN, 0}, {fuse_session_fd(session), POLLIN, 0}};
    while (!fuse_session_exited(session)) {
        poll_until(inputs, G_N_ELEMENTS(inputs), finish_due_reads(&store));
        if (inputs[0].revents && !obey(&store))
            break;
        if (inputs[1].revents && connection_serve_one(session, &buffer) < 0)
            break;
    }
    return EXIT_SUCCESS;
}
