#include "agent/mount/loop.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <linux/fs.h>
#include <linux/loop.h>
#include <linux/major.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "common/util.h"

/* The most that the volume is handed at once. */
#define IN_FLIGHT_KIB (32 * 1024)
#define ATTACH_TRIES 100
#define PLACEHOLDER_SIZE (64 * KIB)
#define RETRY_US (10 * US_PER_MS)

static int open_attribute(unsigned number, const char *name, int flags)
{
    char path[96];
    snprintf(path, sizeof path, "/sys/block/loop%u/%s", number, name);
    return open(path, flags | O_CLOEXEC);
}

static bool read_attribute(unsigned number, const char *name, char *text, size_t size)
{
    AUTO_CLOSE int fd = open_attribute(number, name, O_RDONLY);
    ssize_t length = fd < 0 ? -1 : read(fd, text, size - 1);
    text[MAX(length, 0)] = '\0';
    return length > 0;
}

static bool write_attribute(unsigned number, const char *name, unsigned value)
{
    AUTO_CLOSE int fd = open_attribute(number, name, O_WRONLY);
    return fd >= 0 && dprintf(fd, "%u\n", value) > 0;
}

static bool set_request_kib(unsigned number, unsigned kib)
{
    return write_attribute(number, "queue/max_sectors_kb", kib);
}

static unsigned read_number(unsigned number, const char *name)
{
    char text[32];
    return read_attribute(number, name, text, sizeof text) ? strtoul(text, NULL, 10) : 0;
}

static void reset_limits(unsigned number, unsigned usual_kib)
{
    /* From Linux 6.3 a written limit outlives the attachment, and zero removes it. */
    if (usual_kib && !set_request_kib(number, 0))
        set_request_kib(number, usual_kib);
    unsigned usual_depth = read_number(number, "mq/0/nr_tags");
    if (usual_kib && read_number(number, "queue/nr_requests") < usual_depth)
        write_attribute(number, "queue/nr_requests", usual_depth);
}

/* In a container, /dev does not get the nodes of devices that the kernel adds. */
static void make_node(unsigned number, const char *path)
{
    char text[32], *colon;
    dev_t device = makedev(LOOP_MAJOR, number);
    if (read_attribute(number, "dev", text, sizeof text)) {
        unsigned major_number = strtoul(text, &colon, 10);
        device = makedev(major_number, strtoul(colon + 1, NULL, 10));
    }
    mknod(path, S_IFBLK | 0600, device);
}

static int open_device(unsigned number, int flags, struct loop *loop)
{
    *loop = LOOP_NONE;
    loop->id.number = number;
    snprintf(loop->path, sizeof loop->path, "/dev/loop%u", number);
    if (access(loop->path, F_OK) < 0)
        make_node(number, loop->path);

    AUTO_CLOSE int fd = open(loop->path, flags | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return -1;
    loop->device = status.st_rdev;
    loop->fd = take_fd(&fd);
    return 0;
}

static uint64_t sequence_of(int fd)
{
    uint64_t sequence = 0;
    ioctl(fd, BLKGETDISKSEQ, &sequence);
    return sequence;
}

static int open_control(struct error *error)
{
    int fd = open("/dev/loop-control", O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return fail_errno(error, "cannot open /dev/loop-control (load the loop module, or pass the "
                                 "device into the container)");
    return fd;
}

int loop_check(struct error *error)
{
    AUTO_CLOSE int control = open_control(error);
    return MIN(control, 0);
}

int loop_attach(const struct loop_backing *backing, struct loop *loop, struct error *error)
{
    AUTO_CLOSE int control = open_control(error);
    if (control < 0)
        return control;
    struct loop_config config = {
        .fd = backing->fd,
        .block_size = backing->sector_size,
        .info.lo_offset = backing->offset,
        .info.lo_sizelimit = backing->size,
        .info.lo_file_name = "bass",
        .info.lo_flags = LO_FLAGS_AUTOCLEAR | (backing->direct ? LO_FLAGS_DIRECT_IO : 0) |
                         (backing->read_only ? LO_FLAGS_READ_ONLY : 0),
    };

    for (int tries = 1;; tries++) {
        int number = ioctl(control, LOOP_CTL_GET_FREE);
        if (number < 0)
            return fail_errno(error, "cannot get a free loop device");
        struct loop made;
        if (open_device(number, O_RDWR, &made) == 0 &&
            ioctl(made.fd, LOOP_CONFIGURE, &config) == 0) {
            made.id.sequence = sequence_of(made.fd);
            *loop = made;
            return 0;
        }
        close_fd(&made.fd);
        /* Another program took the device first, or is just giving it up. */
        if ((errno != EBUSY && errno != ENXIO) || tries == ATTACH_TRIES)
            return fail_errno(error, "cannot set up %s", made.path);
        g_usleep(RETRY_US);
    }
}

int loop_attach_placeholder(struct loop *loop, struct error *error)
{
    AUTO_CLOSE int memory = memfd_create("bass", MFD_CLOEXEC);
    if (memory < 0 || ftruncate(memory, PLACEHOLDER_SIZE) < 0)
        return fail_errno(error, "cannot make a file in memory");
    return loop_attach(&(struct loop_backing){.fd = memory}, loop, error);
}

bool loop_reopen(struct loop_id id, struct loop *loop)
{
    /* Where sysfs can tell, do not keep what is now somebody else's device open. */
    char text[32];
    if (!id.sequence || (read_attribute(id.number, "diskseq", text, sizeof text) &&
                         strtoull(text, NULL, 10) != id.sequence))
        return false;

    struct loop found;
    if (open_device(id.number, O_RDONLY, &found) < 0 || sequence_of(found.fd) != id.sequence) {
        close_fd(&found.fd);
        return false;
    }
    found.id = id;
    *loop = found;
    return true;
}

void loop_limit_requests(struct loop *loop, unsigned request_kib)
{
    assert(request_kib > 0);
    unsigned number = loop->id.number, usual_kib = read_number(number, "queue/max_sectors_kb");
    if (usual_kib < request_kib || !set_request_kib(number, request_kib))
        return;
    loop->usual_request_kib = usual_kib;
    if (IN_FLIGHT_KIB / request_kib < read_number(number, "mq/0/nr_tags"))
        write_attribute(number, "queue/nr_requests", IN_FLIGHT_KIB / request_kib);
}

void loop_restore_requests(unsigned number, unsigned usual_request_kib)
{
    char text[32];
    if (!read_attribute(number, "loop/offset", text, sizeof text))
        reset_limits(number, usual_request_kib);
}

void loop_announce(const struct loop *loop)
{
    AUTO_CLOSE int fd = open_attribute(loop->id.number, "uevent", O_WRONLY);
    if (fd >= 0)
        dprintf(fd, "change\n");
}

int loop_resize(const struct loop *loop, uint64_t size, struct error *error)
{
    struct loop_info64 info;
    if (ioctl(loop->fd, LOOP_GET_STATUS64, &info) < 0)
        return fail_errno(error, "cannot query %s", loop->path);
    bool changed = info.lo_sizelimit != size;
    info.lo_sizelimit = size;
    if ((changed && ioctl(loop->fd, LOOP_SET_STATUS64, &info) < 0) ||
        ioctl(loop->fd, LOOP_SET_CAPACITY, 0) < 0)
        return fail_errno(error, "cannot resize %s", loop->path);
    return 0;
}

uint64_t loop_size(const struct loop *loop)
{
    uint64_t size = 0;
    ioctl(loop->fd, BLKGETSIZE64, &size);
    return size;
}

bool loop_is_busy(const struct loop *loop)
{
    AUTO_CLOSE int fd = open(loop->path, O_RDONLY | O_EXCL | O_CLOEXEC);
    return fd < 0 && errno == EBUSY;
}

bool loop_release(struct loop *loop, unsigned wait_ms)
{
    if (loop->fd < 0)
        return true;
    reset_limits(loop->id.number, loop->usual_request_kib);
    loop->usual_request_kib = 0;
    close_fd(&loop->fd);

    uint64_t deadline_us = now_us() + wait_ms * US_PER_MS;
    for (struct loop again; loop_reopen(loop->id, &again); g_usleep(RETRY_US)) {
        close_fd(&again.fd);
        if (now_us() >= deadline_us)
            return false;
    }
    return true;
}
