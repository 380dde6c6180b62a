#include "agent/watchdog.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "agent/control/process.h"
#include "agent/features.h"
#include "agent/mount/lower.h"
#include "common/log.h"
#include "common/util.h"

#define LAST_STEPS_SECONDS 3

/*
 * The volume's loop turns at least once a second. We count our own looks that find no new turn,
 * and not the time since the last: a paused container or virtual machine stops both processes
 * while the clock runs on, and neither has failed.
 */
#define LOOK_US US_PER_SECOND
#define STUCK_AFTER_LOOKS 4

struct watchdog {
    pthread_t thread;
    int stop_fd, exit_fd;
    const char *mountpoint, *fs_type;
    struct stats *stats;
    struct process volume;
    struct loop loop;      /* a copy, because the main thread may reopen the device's own */
    uint64_t last_turn_us; /* as the previous look found it */
    unsigned idle_looks;   /* in a row that found no new turn */
};

/* Open files reach the lower file system without us, and their writes could never be stored. */
static void die(const struct watchdog *watchdog)
{
    alarm(LAST_STEPS_SECONDS);
    log_error("the volume process of %s has died; what was not synced is lost",
              watchdog->mountpoint);
    struct lower lower = LOWER_NONE;
    struct error ignored;
    if (*watchdog->fs_type && loop_is_busy(&watchdog->loop) &&
        lower_join(watchdog->loop.path, watchdog->fs_type, &lower, &ignored) == 0) {
        lower_shut_down(&lower, false);
        /* After an fsfreeze. Nobody else could: an XFS that has shut down refuses every open. */
        lower_thaw(lower.root_fd);
    }
    _exit(EXIT_FAILURE);
}

static void look_for_progress(struct watchdog *watchdog)
{
    struct feature *feature = &watchdog->stats->features.volume;
    uint64_t turn_us = watchdog->stats->volume_alive_us;
    bool was_stuck = watchdog->idle_looks >= STUCK_AFTER_LOOKS;
    watchdog->idle_looks = turn_us == watchdog->last_turn_us ? watchdog->idle_looks + 1 : 0;
    watchdog->last_turn_us = turn_us;

    if (watchdog->idle_looks >= STUCK_AFTER_LOOKS) {
        g_autofree char *reason = process_describe_silence(&watchdog->volume, "the volume process");
        feature_set(feature, FEATURE_FAILED, "%s", reason);
        if (!was_stuck)
            log_warning("I/O on %s waits: %s", watchdog->mountpoint, reason);
    } else if (was_stuck) {
        feature_set(feature, FEATURE_ON, VOLUME_RESPONDS);
        log_info("the volume process of %s responds again", watchdog->mountpoint);
    }
}

static void *watch(void *argument)
{
    struct watchdog *watchdog = argument;
    pthread_setname_np(pthread_self(), "bass-watchdog");
    struct pollfd watched[] = {
        {.fd = watchdog->stop_fd, .events = POLLIN},
        {.fd = watchdog->exit_fd, .events = POLLIN},
    };
    for (uint64_t look_us = now_us(); poll_until(watched, G_N_ELEMENTS(watched), look_us) <= 0;) {
        if (now_us() < look_us)
            continue;
        look_for_progress(watchdog);
        look_us = now_us() + LOOK_US;
    }
    if (!watched[0].revents)
        die(watchdog);
    return NULL;
}

int watchdog_start(const struct device *device, const char *mountpoint, const char *fs_type,
                   struct stats *stats, struct watchdog **watchdog, struct error *error)
{
    g_autofree struct watchdog *made = g_new(struct watchdog, 1);
    *made = (struct watchdog){
        .exit_fd = volume_exit_fd(device_volume(device)),
        .mountpoint = mountpoint,
        .fs_type = fs_type,
        .stats = stats,
        .volume = process_identify(volume_pid(device_volume(device))),
        .loop = *device_loop(device),
    };
    made->stop_fd = eventfd(0, EFD_CLOEXEC);
    if (made->stop_fd < 0 || (errno = pthread_create(&made->thread, NULL, watch, made)) != 0) {
        close_fd(&made->stop_fd);
        return fail_errno(error, "cannot start a thread");
    }
    *watchdog = g_steal_pointer(&made);
    return 0;
}

void watchdog_stop(struct watchdog *watchdog)
{
    if (!watchdog)
        return;
    eventfd_write(watchdog->stop_fd, 1);
    pthread_join(watchdog->thread, NULL);
    close_fd(&watchdog->stop_fd);
    g_free(watchdog);
}
