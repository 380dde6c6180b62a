#include "fuse/connection.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <unistd.h>

#include "common/util.h"

int connection_open(struct error *error)
{
    int fd = open("/dev/fuse", O_RDWR | O_CLOEXEC);
    if (fd < 0)
        return fail_errno(error, "cannot open /dev/fuse (load the fuse module, or pass the device "
                                 "into the container)");
    return fd;
}

int connection_mount(int fuse_fd, const char *subtype, mode_t root_type, struct error *error)
{
    AUTO_CLOSE int context = fsopen("fuse", FSOPEN_CLOEXEC);
    if (context < 0)
        return fail_errno(error, "cannot mount FUSE (this needs root, with CAP_SYS_ADMIN)");

    char fd_text[16], mode_text[16];
    snprintf(fd_text, sizeof fd_text, "%d", fuse_fd);
    snprintf(mode_text, sizeof mode_text, "%o", root_type);
    const char *settings[][2] = {
        {"source", subtype},     {"subtype", subtype}, {"fd", fd_text},
        {"rootmode", mode_text}, {"user_id", "0"},     {"group_id", "0"},
    };
    for (size_t i = 0; i < sizeof settings / sizeof *settings; i++)
        if (fsconfig(context, FSCONFIG_SET_STRING, settings[i][0], settings[i][1], 0) < 0)
            return fail_errno(error, "cannot set the FUSE option %s", settings[i][0]);

    /* Without allow_other, the kernel also turns away root's threads that act for a user. */
    if (fsconfig(context, FSCONFIG_SET_FLAG, "allow_other", NULL, 0) < 0 ||
        fsconfig(context, FSCONFIG_SET_FLAG, "default_permissions", NULL, 0) < 0 ||
        fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return fail_errno(error, "cannot create the FUSE file system");

    int mount_fd = fsmount(context, FSMOUNT_CLOEXEC, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV);
    return mount_fd < 0 ? fail_errno(error, "cannot mount the FUSE file system") : mount_fd;
}

struct fuse_session *connection_session(int fuse_fd, const struct fuse_lowlevel_ops *operations,
                                        void *userdata)
{
    char *argv[] = {program_invocation_short_name, NULL};
    struct fuse_args arguments = FUSE_ARGS_INIT(1, argv);
    struct fuse_session *session =
        fuse_session_new(&arguments, operations, sizeof *operations, userdata);
    fuse_opt_free_args(&arguments);

    /* libfuse takes this form of mount point to mean a connection that is already mounted. */
    char path[32];
    snprintf(path, sizeof path, "/dev/fd/%d", fuse_fd);
    if (session && fuse_session_mount(session, path) < 0) {
        fuse_session_destroy(session);
        return NULL;
    }
    return session;
}

struct call {
    int (*work)(void *argument);
    void *argument;
    int result;
};

static void *call_without_descriptors(void *argument)
{
    struct call *call = argument;
    bool closed = close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_UNSHARE) == 0;
    call->result = closed ? call->work(call->argument) : -errno;
    return NULL;
}

int connection_run_apart(int (*work)(void *argument), void *argument)
{
    struct call call = {.work = work, .argument = argument};
    pthread_t thread;
    int failure = pthread_create(&thread, NULL, call_without_descriptors, &call);
    if (failure)
        return -failure;
    pthread_join(thread, NULL);
    return call.result;
}

#define MAX_WRITE MIB
#define PAGE (4 * KIB)

void connection_tune(void *userdata, struct fuse_conn_info *info)
{
    (void)userdata;
    info->want &= ~(FUSE_CAP_SPLICE_READ | FUSE_CAP_SPLICE_WRITE | FUSE_CAP_AUTO_INVAL_DATA);
    info->max_write = MIN(info->max_write, MAX_WRITE);
    /* Far above the loop device's depth, or reads would queue in the kernel behind writes. */
    info->max_background = 1024;
    info->congestion_threshold = 1024;
}

/*
 * Not libfuse's buffer, which lies wherever malloc() puts it. With a write's data at the start of
 * a page, the kernel's copy is never one that some processors make five times as slowly.
 */
static struct fuse_in_header *request_in(const struct fuse_buf *buffer)
{
    return (void *)((char *)buffer->mem + PAGE - sizeof(struct fuse_in_header) -
                    sizeof(struct fuse_write_in));
}

int connection_serve_one(struct fuse_session *session, struct fuse_buf *buffer)
{
    int fd = fuse_session_fd(session);
    if (!buffer->mem) {
        fcntl(fd, F_SETFL, O_NONBLOCK);
        buffer->mem = aligned_alloc(PAGE, PAGE + MAX_WRITE + PAGE);
        if (!buffer->mem)
            return -ENOMEM;
    }
    void *start = request_in(buffer);
    ssize_t length = read(fd, start, MAX_WRITE + PAGE);
    if (length < 0 && errno == ENODEV)
        fuse_session_exit(session);
    /* ENOENT is a request that was interrupted as we read it. */
    if (length < 0)
        return errno == EAGAIN || errno == EINTR || errno == ENOENT || errno == ENODEV ? 0 : -errno;
    fuse_session_process_buf(session, &(struct fuse_buf){.size = length, .mem = start});
    return 1;
}

void connection_note_init(const struct fuse_buf *buffer, struct fuse_init_in *init)
{
    if (request_in(buffer)->opcode == FUSE_INIT)
        *init = *(const struct fuse_init_in *)(request_in(buffer) + 1);
}

/* The kernel counts its requests up from 2. */
#define UNIQUE_OF_NO_REQUEST (UINT64_MAX - 1)

struct replayed_init connection_replay_of(const struct fuse_init_in *init)
{
    return (struct replayed_init){
        {.len = sizeof(struct replayed_init), .opcode = FUSE_INIT, .unique = UNIQUE_OF_NO_REQUEST},
        *init,
    };
}
