#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "agent/instance.h"
#include "common/log.h"
#include "common/util.h"

#define LAST_STEPS_SECONDS 3

struct watchdog {
    pthread_t thread;
    int stop_fd, volume_fd;
    const struct instance *instance;
    struct loop loop; /* borrowed, until watchdog_stop() */
};

/* Open files reach the lower file system without us, and their writes could never be stored. */
static void die(const struct watchdog *watchdog)
{
    const struct instance *instance = watchdog->instance;
    alarm(LAST_STEPS_SECONDS);
    log_error("the volume process of %s has died; what was not synced is lost",
              instance->options.mountpoint);
    struct lower lower = LOWER_NONE;
    struct error ignored;
    if (!instance->attach_only && loop_is_claimed(&watchdog->loop) &&
        lower_join(watchdog->loop.path, instance->region.type, &lower, &ignored) == 0)
        lower_shut_down(&lower, false);
    _exit(EXIT_FAILURE);
}

static void *watch(void *argument)
{
    const struct watchdog *watchdog = argument;
    pthread_setname_np(pthread_self(), "bass-watchdog");
    struct pollfd watched[] = {
        {.fd = watchdog->stop_fd, .events = POLLIN},
        {.fd = watchdog->volume_fd, .events = POLLIN},
    };
    while (poll_until(watched, G_N_ELEMENTS(watched), UINT64_MAX) <= 0)
        continue;
    if (!watched[0].revents)
        die(watchdog);
    return NULL;
}

int watchdog_start(struct instance *instance, struct error *error)
{
    g_autofree struct watchdog *watchdog = g_new(struct watchdog, 1);
    *watchdog = (struct watchdog){
        .stop_fd = eventfd(0, EFD_CLOEXEC),
        .volume_fd = volume_exit_fd(instance->volume),
        .instance = instance,
        .loop = instance->loop,
    };
    if (watchdog->stop_fd < 0 ||
        (errno = pthread_create(&watchdog->thread, NULL, watch, watchdog)) != 0) {
        close_fd(&watchdog->stop_fd);
        return fail_errno(error, "cannot start a thread");
    }
    instance->watchdog = g_steal_pointer(&watchdog);
    return 0;
}

void watchdog_stop(struct instance *instance)
{
    g_autofree struct watchdog *watchdog = g_steal_pointer(&instance->watchdog);
    if (!watchdog)
        return;
    eventfd_write(watchdog->stop_fd, 1);
    pthread_join(watchdog->thread, NULL);
    close_fd(&watchdog->stop_fd);
}
