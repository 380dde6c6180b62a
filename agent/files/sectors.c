#include "agent/files/sectors.h"

#include <errno.h>
#include <fcntl.h>

#include "agent/files/lower.h"
#include "common/lock.h"
#include "common/sector_io.h"
#include "common/util.h"

struct sector_writer {
    pthread_mutex_t lock;
    GQueue idle; /* of struct async_io; guarded by `lock` */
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
    for (struct async_io *io; (io = g_queue_pop_head(&writer->idle));)
        async_io_free(io);
    g_free(writer);
}

static struct async_io *borrow_io(struct sector_writer *writer)
{
    LOCKED(&writer->lock);
    struct async_io *io = g_queue_pop_head(&writer->idle);
    return io || async_io_new(NULL, NULL, &io) == 0 ? io : NULL;
}

static void return_io(struct sector_writer *writer, struct async_io *io)
{
    LOCKED(&writer->lock);
    g_queue_push_head(&writer->idle, io);
}

int sectors_write(struct sector_writer *writer, int fd, uint32_t sector_size,
                  struct range *const *ranges, size_t count)
{
    AUTO_CLOSE int direct_fd = lower_reopen(fd, O_RDWR | O_DIRECT | O_NOATIME);
    struct sector_file file = {direct_fd < 0 ? NULL : borrow_io(writer), direct_fd, sector_size};
    if (!file.io)
        return -EOPNOTSUPP;

    struct extent *extents = g_new(struct extent, count);
    for (size_t i = 0; i < count; i++)
        extents[i] = (struct extent){ranges[i]->offset, ranges[i]->length, ranges[i]->data};
    struct io_failure failure;
    int result = sector_io_run(&file, IO_WRITE, extents, count, &failure);
    g_free(extents);
    return_io(writer, file.io);

    /* One unreadable sector must not cost the other ranges: another route can try each. */
    return result < 0 && failure.direction == IO_READ ? -EOPNOTSUPP : result;
}
