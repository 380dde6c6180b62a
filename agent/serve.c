/* The main thread's life between start and stop. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "agent/instance.h"
#include "agent/mount/table.h"
#include "common/log.h"
#include "common/util.h"

/* No event tells when a lazily unmounted file system has lost its last user. */
#define LINGER_CHECK_US (100 * US_PER_MS)

static int carry_out(struct instance *instance, enum request request, json_object **result,
                     struct error *error)
{
    switch (request) {
    case REQUEST_FLUSH:
        return instance_flush(instance, error);
    case REQUEST_FREEZE:
        return instance_freeze(instance, error);
    case REQUEST_THAW:
        return instance_thaw(instance, error);
    case REQUEST_GROW:
        return instance_grow(instance, result, error);
    case REQUEST_STOP:
        return instance_unmount(instance, error);
    case REQUEST_REMOUNT:
        return instance_follow_remount(instance, error);
    default:
        return 0;
    }
}

/* Returns the connection of a request to stop, which is answered last; otherwise -1. */
static int do_job(struct instance *instance)
{
    struct job job;
    if (!server_take_job(instance->server, &job))
        return -1;
    AUTO_CLOSE int fd = job.fd;
    /* Whoever gave up on a waiting freeze or umount does not expect it to happen later. */
    if (job.request != REQUEST_THAW && poll(&(struct pollfd){.fd = fd}, 1, 0) > 0)
        return -1;

    json_object *result = NULL;
    struct error error;
    if (carry_out(instance, job.request, &result, &error) < 0)
        reply_send_error(fd, &error);
    else if (job.request == REQUEST_STOP || job.request == REQUEST_STOP_BY_FORCE)
        return take_fd(&fd);
    else if (!reply_send(fd, result) && job.request == REQUEST_FREEZE)
        instance_thaw(instance, &error);
    return -1;
}

static bool is_visible(const struct instance *instance)
{
    g_autoptr(GPtrArray) table = mount_table_read();
    return mount_table_of(table, instance->visible_device) != NULL;
}

struct ending {
    int caller_fd; /* who asked for it, if anyone */
    bool aborted;
    bool unmounted; /* by a process that is still waiting in umount(2) */
};

static bool take_stop_signal(int signal_fd)
{
    struct signalfd_siginfo signal;
    if (read(signal_fd, &signal, sizeof signal) != sizeof signal)
        return false;
    if (signal.ssi_signo == SIGHUP)
        log_info("SIGHUP changes nothing: options are read when mounting, and SIGTERM unmounts");
    return signal.ssi_signo != SIGHUP;
}

static struct ending wait_for_end(struct instance *instance, int signal_fd)
{
    enum {
        SIGNAL,
        JOB,
        OVERLAY,
        MOUNTS,
        COUNT
    };
    bool native = !instance->overlay && !instance->attach_only;
    AUTO_CLOSE int table_fd =
        instance->attach_only ? -1 : open(MOUNT_TABLE_PATH, O_RDONLY | O_CLOEXEC);
    struct pollfd watched[COUNT] = {
        [SIGNAL] = {.fd = signal_fd, .events = POLLIN},
        [JOB] = {.fd = server_job_fd(instance->server), .events = POLLIN},
        [OVERLAY] = {.fd = instance->overlay ? overlay_exit_fd(instance->overlay) : -1,
                     .events = POLLIN},
        [MOUNTS] = {.fd = table_fd, .events = POLLPRI},
    };
    for (;;) {
        struct error logged;
        instance_follow_remount(instance, &logged);
        bool lingering = native && !is_visible(instance);
        if (lingering && !loop_is_claimed(&instance->loop))
            return (struct ending){.caller_fd = -1};
        if (poll_until(watched, COUNT, lingering ? now_us() + LINGER_CHECK_US : UINT64_MAX) <= 0)
            continue;
        if (watched[OVERLAY].revents) {
            bool visible = is_visible(instance);
            return (struct ending){.caller_fd = -1, .aborted = visible, .unmounted = !visible};
        }
        int caller_fd = watched[JOB].revents ? do_job(instance) : -1;
        if (caller_fd >= 0 || (watched[SIGNAL].revents && take_stop_signal(signal_fd)))
            return (struct ending){.caller_fd = caller_fd};
    }
}

int instance_serve(struct instance *instance, int signal_fd)
{
    const char *path = instance->options.mountpoint;
    log_info("serving %s at %s", instance->options.source.text, path);
    sd_notify(0, "READY=1\nSTATUS=Mounted");

    struct ending ending = wait_for_end(instance, signal_fd);
    sd_notify(0, "STOPPING=1\nSTATUS=Writing everything out");
    if (ending.aborted)
        log_error("the FUSE connection of %s was aborted", path);

    /* umount(2) returns when this closes, and whoever called it may then take a snapshot. */
    AUTO_CLOSE int connection_fd =
        ending.unmounted ? overlay_hold_connection(instance->overlay) : -1;
    struct error error;
    bool durable = instance_stop(instance, &error) == 0;
    if (durable)
        log_info("%s is released, and everything is durable", path);
    else
        log_error("%s", error.text);

    AUTO_CLOSE int caller_fd = ending.caller_fd;
    if (caller_fd >= 0 && durable)
        reply_send(caller_fd, NULL);
    else if (caller_fd >= 0)
        reply_send_error(caller_fd, &error);
    return durable && !ending.aborted ? EXIT_SUCCESS : EXIT_FAILURE;
}
