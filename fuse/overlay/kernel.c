#include "fuse/overlay/kernel.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "common/log.h"
#include "common/util.h"
#include "fuse/connection.h"
#include "fuse/overlay/request_class.h"
#include "fuse/overlay/request_log.h"

/* From protocol versions after the 7.38 of Debian 12's headers, under names of our own. */
#define INIT_PASSTHROUGH (UINT64_C(1) << 37)
#define INIT_ALLOW_IDMAP (UINT64_C(1) << 40)
#define OPEN_PASSTHROUGH (1U << 7)
#define MINOR_WITH_SYNCFS 45 /* Linux 6.18 */

struct backing_map {
    int32_t fd;
    uint32_t flags;
    uint64_t padding;
};
#define IOCTL_BACKING_OPEN _IOW(FUSE_DEV_IOC_MAGIC, 1, struct backing_map)
#define IOCTL_BACKING_CLOSE _IOW(FUSE_DEV_IOC_MAGIC, 2, uint32_t)

struct open_out {
    uint64_t handle;
    uint32_t flags;
    int32_t backing_id;
};

struct statx_out {
    uint64_t valid_seconds;
    uint32_t valid_ns, flags;
    uint64_t spare[2];
    struct statx status; /* the protocol has a type of its own, with the same layout */
};

#define PAGE 4096

/* Puts the data of a WRITE on a page boundary, where direct I/O can use it. */
#define REQUEST_START (PAGE - sizeof(struct fuse_in_header) - sizeof(struct fuse_write_in))

#define INIT_TIMEOUT_US (30 * US_PER_SECOND)

/* The request that this thread is serving. */
static __thread struct {
    char *buffer;
    uint32_t opcode;
    bool drops_set_id;
} current;

static void amend_init_reply(const struct kernel *kernel, struct fuse_init_out *reply)
{
    reply->flags |= (uint32_t)kernel->extra_flags;
    reply->flags2 |= kernel->extra_flags >> 32;
    /*
     * While it counts as congested, a mount's syncfs passes over files with stores to mappings, and
     * still succeeds. libfuse would cut this down to max_background.
     */
    reply->congestion_threshold = UINT16_MAX;
    /* max_stack_depth is the next word. With 1, overlayfs can still be mounted on top of us. */
    uint32_t depth = 1;
    if (kernel->extra_flags & INIT_PASSTHROUGH)
        memcpy((char *)reply + offsetof(struct fuse_init_out, flags2) + 4, &depth, sizeof depth);
}

static void prepare_reply(const struct kernel *kernel, const struct fuse_out_header *header)
{
    if (log_debug_enabled)
        request_log_reply(header);
    kernel->hooks->before_reply();
}

static ssize_t send_message(int fd, struct iovec *parts, int count, void *userdata)
{
    const struct kernel *kernel = userdata;
    const struct fuse_out_header *header = parts[0].iov_base;
    bool is_reply = header->unique != 0;
    if (is_reply && current.opcode == FUSE_INIT && count == 2 &&
        parts[1].iov_len >= sizeof(struct fuse_init_out))
        amend_init_reply(kernel, parts[1].iov_base);
    if (is_reply)
        prepare_reply(kernel, header);
    return writev(fd, parts, count);
}

static ssize_t receive_message(int fd, void *buffer, size_t size, void *userdata)
{
    (void)userdata;
    return read(fd, buffer, size);
}

int kernel_open(struct kernel *kernel, int fuse_fd, const struct fuse_lowlevel_ops *operations,
                const struct kernel_hooks *hooks, void *userdata, struct error *error)
{
    *kernel = (struct kernel){.fd = -1, .hooks = hooks, .userdata = userdata};
    AUTO_CLOSE int fd = fuse_fd;
    if (fcntl(fd, F_SETFL, O_NONBLOCK) < 0)
        return fail_errno(error, "cannot make /dev/fuse non-blocking");
    kernel->session = connection_session(fd, operations, kernel);
    if (!kernel->session)
        return fail(error, -ENOMEM, "cannot start a FUSE session");
    kernel->fd = take_fd(&fd);

    const struct fuse_custom_io io = {.writev = send_message, .read = receive_message};
    int result = fuse_session_custom_io(kernel->session, &io, kernel->fd);
    return result < 0 ? fail(error, result, "libfuse refused the overlay's transport") : 0;
}

void kernel_close(struct kernel *kernel)
{
    if (kernel->session)
        fuse_session_destroy(g_steal_pointer(&kernel->session));
    kernel->fd = -1;
}

ssize_t kernel_receive(struct kernel *kernel, void *buffer)
{
    ssize_t length =
        read(kernel->fd, (char *)buffer + REQUEST_START, KERNEL_BUFFER_SIZE - REQUEST_START);
    if (length >= 0)
        return length;
    /* Any other failure concerns one request, which was withdrawn or has failed already. */
    return errno == ENODEV || errno == ECONNABORTED ? -ENODEV : -EAGAIN;
}

static struct fuse_in_header *header_in(void *buffer)
{
    return (struct fuse_in_header *)((char *)buffer + REQUEST_START);
}

void *kernel_request_in(void *buffer)
{
    return header_in(buffer);
}

static ssize_t receive_init(struct kernel *kernel, const struct fuse_init_in *earlier, void *buffer)
{
    if (earlier) {
        *(struct replayed_init *)header_in(buffer) = connection_replay_of(earlier);
        return sizeof(struct replayed_init);
    }
    poll_until(&(struct pollfd){.fd = kernel->fd, .events = POLLIN}, 1, now_us() + INIT_TIMEOUT_US);
    return kernel_receive(kernel, buffer);
}

int kernel_negotiate(struct kernel *kernel, const struct fuse_init_in *earlier, bool allow_idmap,
                     struct error *error)
{
    g_autofree void *buffer = aligned_alloc(PAGE, KERNEL_BUFFER_SIZE);
    ssize_t length = buffer ? receive_init(kernel, earlier, buffer) : -ENOMEM;
    if (length < 0 || header_in(buffer)->opcode != FUSE_INIT)
        return fail(error, -EPROTO, "the kernel did not start the FUSE connection");

    const struct fuse_init_in *init = (void *)(header_in(buffer) + 1);
    memcpy(&kernel->init, init, MIN(sizeof *init, length - sizeof(struct fuse_in_header)));
    uint64_t offered = init->flags;
    if (offered & FUSE_INIT_EXT)
        offered |= (uint64_t)init->flags2 << 32;
    if (!(offered & FUSE_HANDLE_KILLPRIV_V2) || !(offered & FUSE_SETXATTR_EXT))
        return fail(error, -EPROTO, "the overlay needs Linux 5.13 or later; try overlay=off");
    if (allow_idmap && !(offered & INIT_ALLOW_IDMAP))
        return fail(error, -EPROTO, "idmap needs Linux 6.12 or later; or use overlay=off");
    kernel->extra_flags = offered & (FUSE_INIT_EXT | FUSE_HANDLE_KILLPRIV_V2 | FUSE_SETXATTR_EXT |
                                     INIT_PASSTHROUGH | (allow_idmap ? INIT_ALLOW_IDMAP : 0));
    kernel->forwards_syncfs = init->minor >= MINOR_WITH_SYNCFS;
    kernel_process(kernel, buffer, length);
    if (fuse_session_exited(kernel->session))
        return fail(error, -EPROTO, "libfuse cannot use this kernel's FUSE protocol");

    if (!(offered & INIT_PASSTHROUGH))
        kernel->no_passthrough = "this kernel has no FUSE passthrough (it came with Linux 6.9)";
    else if (kernel_backing_open(kernel, -1) != -EBADF)
        kernel->no_passthrough = "the kernel refuses FUSE passthrough to this process";
    return 0;
}

static void reply_raw(struct kernel *kernel, uint64_t unique, int result, void *body, size_t size)
{
    struct fuse_out_header header = {.error = result, .unique = unique};
    struct iovec parts[] = {{&header, sizeof header}, {body, result < 0 ? 0 : size}};
    header.len = sizeof header + parts[1].iov_len;
    prepare_reply(kernel, &header);
    if (writev(kernel->fd, parts, 2) < 0 && errno != ENOENT && errno != ENODEV)
        log_warning("the kernel refused an answer of the overlay: %s", strerror(errno));
}

static uint32_t ns_of(double seconds)
{
    return (uint32_t)((seconds - (double)(uint64_t)seconds) * 1e9);
}

static struct statx_timestamp timestamp_of(struct timespec time)
{
    return (struct statx_timestamp){.tv_sec = time.tv_sec, .tv_nsec = time.tv_nsec};
}

static void serve_statx(struct kernel *kernel, const struct fuse_in_header *request)
{
    struct stat status = {0};
    struct timespec birth = {0};
    double timeout = 0;
    int result =
        kernel->hooks->birth_time(kernel->userdata, request->nodeid, &status, &timeout, &birth);
    struct statx_out reply = {.valid_seconds = (uint64_t)timeout, .valid_ns = ns_of(timeout)};
    reply.status = (struct statx){
        .stx_mask = STATX_BASIC_STATS | (birth.tv_sec ? STATX_BTIME : 0),
        .stx_blksize = status.st_blksize,
        .stx_nlink = status.st_nlink,
        .stx_uid = status.st_uid,
        .stx_gid = status.st_gid,
        .stx_mode = status.st_mode,
        .stx_ino = status.st_ino,
        .stx_size = status.st_size,
        .stx_blocks = status.st_blocks,
        .stx_atime = timestamp_of(status.st_atim),
        .stx_btime = timestamp_of(birth),
        .stx_ctime = timestamp_of(status.st_ctim),
        .stx_mtime = timestamp_of(status.st_mtim),
        .stx_rdev_major = major(status.st_rdev),
        .stx_rdev_minor = minor(status.st_rdev),
    };
    reply_raw(kernel, request->unique, result, &reply, sizeof reply);
}

static bool read_drops_set_id(const struct fuse_in_header *request)
{
    const void *body = request + 1;
    switch (request->opcode) {
    case FUSE_WRITE:
        return ((const struct fuse_write_in *)body)->write_flags & FUSE_WRITE_KILL_SUIDGID;
    case FUSE_SETATTR:
        return ((const struct fuse_setattr_in *)body)->valid & FATTR_KILL_SUIDGID;
    case FUSE_SETXATTR:
        return ((const struct fuse_setxattr_in *)body)->setxattr_flags &
               FUSE_SETXATTR_ACL_KILL_SGID;
    default:
        return false;
    }
}

/* Whether the kernel sends it only through a writable mount. Writes need an open for writing. */
static bool is_change(const struct fuse_in_header *request)
{
    const struct fuse_open_in *open = (const void *)(request + 1);
    return request->opcode == FUSE_OPEN ? (open->flags & O_ACCMODE) != O_RDONLY
                                        : request_changes_metadata(request);
}

/* libfuse expects the name right after the first two fields. */
static void shorten_setxattr(struct fuse_in_header *request)
{
    char *body = (char *)(request + 1);
    size_t rest = request->len - sizeof *request - sizeof(struct fuse_setxattr_in);
    memmove(body + FUSE_COMPAT_SETXATTR_IN_SIZE, body + sizeof(struct fuse_setxattr_in), rest);
    request->len -= sizeof(struct fuse_setxattr_in) - FUSE_COMPAT_SETXATTR_IN_SIZE;
}

static void dispatch(struct kernel *kernel, struct fuse_in_header *request, size_t length)
{
    switch (request->opcode) {
    case FUSE_SYNCFS:
        reply_raw(kernel, request->unique,
                  kernel->hooks->syncfs(kernel->userdata, (pid_t)request->pid), NULL, 0);
        return;
    case FUSE_DESTROY: /* the kernel ignores an error */
        if (kernel->hooks->unmount(kernel->userdata))
            reply_raw(kernel, request->unique, 0, NULL, 0);
        return;
    case OPCODE_STATX:
        serve_statx(kernel, request);
        return;
    case FUSE_INTERRUPT: /* no operation of ours can be cut short: this says not to ask again */
        reply_raw(kernel, request->unique, -ENOSYS, NULL, 0);
        return;
    case FUSE_TMPFILE: /* the same fields, and O_TMPFILE is among the flags */
        request->opcode = FUSE_CREATE;
        break;
    case FUSE_SETXATTR:
        shorten_setxattr(request);
        length = request->len;
        break;
    default:
        break;
    }
    fuse_session_process_buf(kernel->session, &(struct fuse_buf){.size = length, .mem = request});
}

void kernel_process(struct kernel *kernel, void *buffer, size_t length)
{
    struct fuse_in_header *request = header_in(buffer);
    uint32_t opcode = request->opcode;
    current.buffer = buffer;
    current.opcode = opcode;
    current.drops_set_id = read_drops_set_id(request);
    if (log_debug_enabled)
        request_log_arrival(request);
    /* These say so themselves if they must. A close that lags keeps a removed inode in use. */
    if (opcode != FUSE_WRITE && !request_is_afterthought(request))
        kernel->hooks->may_block();
    if (is_change(request))
        kernel->hooks->prepare_change(kernel->userdata);

    if (opcode != FUSE_INIT)
        kernel->hooks->before_serving(kernel->userdata, request);
    dispatch(kernel, request, length);
    kernel->hooks->after_serving();
}

void *kernel_userdata(fuse_req_t request)
{
    return ((struct kernel *)fuse_req_userdata(request))->userdata;
}

void *kernel_reply_space(void)
{
    return current.buffer + PAGE;
}

bool kernel_drops_set_id(void)
{
    return current.drops_set_id;
}

int kernel_backing_open(const struct kernel *kernel, int fd)
{
    int id = ioctl(kernel->fd, IOCTL_BACKING_OPEN, &(struct backing_map){.fd = fd});
    return id < 0 ? -errno : id;
}

void kernel_backing_close(const struct kernel *kernel, int backing_id)
{
    ioctl(kernel->fd, IOCTL_BACKING_CLOSE, &backing_id);
}

static struct fuse_entry_out encode_entry(const struct fuse_entry_param *entry)
{
    const struct stat *status = &entry->attr;
    struct fuse_entry_out encoded = {
        .nodeid = entry->ino,
        .generation = entry->generation,
        .entry_valid = (uint64_t)entry->entry_timeout,
        .attr_valid = (uint64_t)entry->attr_timeout,
        .entry_valid_nsec = ns_of(entry->entry_timeout),
        .attr_valid_nsec = ns_of(entry->attr_timeout),
    };
    encoded.attr = (struct fuse_attr){
        .ino = status->st_ino,
        .size = status->st_size,
        .blocks = status->st_blocks,
        .atime = status->st_atim.tv_sec,
        .mtime = status->st_mtim.tv_sec,
        .ctime = status->st_ctim.tv_sec,
        .atimensec = status->st_atim.tv_nsec,
        .mtimensec = status->st_mtim.tv_nsec,
        .ctimensec = status->st_ctim.tv_nsec,
        .mode = status->st_mode,
        .nlink = status->st_nlink,
        .uid = status->st_uid,
        .gid = status->st_gid,
        .blksize = status->st_blksize,
    };
    return encoded;
}

int kernel_reply_open(fuse_req_t request, const struct fuse_entry_param *entry,
                      struct open_reply reply)
{
    struct {
        struct fuse_entry_out entry;
        struct open_out open;
    } out = {.open = {reply.handle, 0, reply.backing_id}};
    out.open.flags =
        (reply.reports_closes ? 0 : FOPEN_NOFLUSH) | (reply.backing_id ? OPEN_PASSTHROUGH : 0) |
        (reply.direct_io ? FOPEN_DIRECT_IO : 0) | (reply.keep_cache ? FOPEN_KEEP_CACHE : 0);
    if (reply.backing_id && reply.direct_io)
        out.open.flags |= FOPEN_PARALLEL_DIRECT_WRITES;
    if (!entry)
        return fuse_reply_buf(request, (const char *)&out.open, sizeof out.open);
    out.entry = encode_entry(entry);
    return fuse_reply_buf(request, (const char *)&out, sizeof out);
}
