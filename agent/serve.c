#include "agent/serve.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "agent/mount/table.h"
#include "agent/quiesce.h"
#include "common/log.h"
#include "common/util.h"

/* No event tells when a lazily unmounted file system has lost its last user. */
#define LINGER_CHECK_US (100 * US_PER_MS)

/* Returns the connection of a request to stop, which is answered last; otherwise -1. */
static int do_job(const struct service *service)
{
    const struct parts *parts = service->parts;
    __attribute__((cleanup(job_clear))) struct job job = {.fd = -1};
    if (!server_take_job(service->server, &job))
        return -1;
    int fd = job.fd;
    /* Whoever gave up on a waiting freeze or umount does not expect it to happen later. */
    if (job.request != REQUEST_THAW && poll(&(struct pollfd){.fd = fd}, 1, 0) > 0) {
        log_debug("control: %s dropped, because its caller has gone", request_name(job.request));
        return -1;
    }

    json_object *result = NULL;
    struct error error;
    int code = job.request == REQUEST_RESTART ? restart_hand_over(service, &job, &error)
                                              : command_run(parts, &job, &result, &error);
    log_debug("control: %s: %s", request_name(job.request), code < 0 ? error.text : "done");
    if (code < 0)
        reply_send_error(fd, &error);
    else if (job.request == REQUEST_STOP || job.request == REQUEST_STOP_BY_FORCE)
        return take_fd(&job.fd);
    else if (!reply_send(fd, result) && job.request == REQUEST_FREEZE)
        freeze_cancel(parts->freeze, &error); /* nobody is left to thaw it */
    return -1;
}

static bool take_stop_signal(int signal_fd)
{
    struct signalfd_siginfo signal;
    if (read(signal_fd, &signal, sizeof signal) != sizeof signal)
        return false;
    if (signal.ssi_signo == SIGHUP)
        log_info(
            "SIGHUP changes nothing: 'bassctl reload' applies new options, and SIGTERM unmounts");
    return signal.ssi_signo != SIGHUP;
}

struct ending serve_until_end(const struct service *service)
{
    const struct parts *parts = service->parts;
    enum {
        SIGNAL,
        JOB,
        QUIESCE,
        OVERLAY,
        MOUNTS,
        COUNT
    };
    bool scoped = options_have_scope(parts->options);
    AUTO_CLOSE int table_fd = parts->attached ? -1 : open(MOUNT_TABLE_PATH, O_RDONLY | O_CLOEXEC);
    struct pollfd watched[COUNT] = {
        [SIGNAL] = {.fd = service->signal_fd, .events = POLLIN},
        [JOB] = {.events = POLLIN},
        [QUIESCE] = {.events = POLLIN},
        [OVERLAY] = {.events = POLLIN},
        [MOUNTS] = {.fd = table_fd, .events = POLLPRI},
    };
    struct quiescence quiescence = quiescence_new(parts);
    for (;;) {
        uint64_t wake_us = freeze_enforce_limit(parts->freeze);
        struct error logged;
        bool frozen = freeze_state(parts->freeze) == FREEZE_ON;
        remount_follow(parts->remount, frozen, &logged);
        visible_watch(parts->visible);
        watched[JOB].fd = quiescence_holds(&quiescence) ? -1 : server_job_fd(service->server);
        watched[QUIESCE].fd = quiescence.fd;
        struct overlay *overlay = visible_overlay(parts->visible);
        /* Ending the overlay alone closes files, which could wait for the thaw that we owe. */
        watched[OVERLAY].fd = overlay && !(scoped && frozen) ? overlay_exit_fd(overlay) : -1;
        if (!overlay && !parts->attached && !visible_is_mounted(parts->visible)) {
            if (device_becomes_idle(parts->device, 0))
                return (struct ending){END_UNUSED, -1};
            wake_us = MIN(wake_us, now_us() + LINGER_CHECK_US);
        }
        if (poll_until(watched, COUNT, wake_us) <= 0)
            continue;
        if (watched[OVERLAY].revents && visible_outlive_overlay(parts->visible))
            continue;
        if (watched[OVERLAY].revents)
            return (struct ending){visible_is_mounted(parts->visible) ? END_ABORTED : END_UNMOUNTED,
                                   -1};
        /* First, or a request could take a file system for frozen that has been thawed. */
        freeze_enforce_limit(parts->freeze);
        if (watched[QUIESCE].revents) {
            quiescence_serve(&quiescence);
            continue;
        }
        int caller_fd = watched[JOB].revents ? do_job(service) : -1;
        if (caller_fd >= 0 || (watched[SIGNAL].revents && take_stop_signal(service->signal_fd)))
            return (struct ending){END_ASKED, caller_fd};
    }
}
