#include "target/heartbeat.h"

#include <errno.h>
#include <glib.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/eventfd.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "common/log.h"
#include "common/util.h"

/* A period is the unit's WatchdogSec=. A step may take all of it but one check. */
#define CHECKS_PER_PERIOD 4

/* Ten minutes with the unit's 30 s: enough for 60 GB of dirty pages at 100 MB/s. */
#define SYNC_PERIODS 20

struct heartbeat {
    uint64_t period_us; /* 0 if no manager is watching; then there is no thread */
    pthread_t thread;
    int stop_fd;
    atomic_bool progressed; /* since the last check */
    atomic_bool syncing;
};

static bool wait_for_next_check(const struct heartbeat *heartbeat)
{
    struct pollfd stop = {heartbeat->stop_fd, POLLIN, 0};
    return poll_until(&stop, 1, now_us() + heartbeat->period_us / CHECKS_PER_PERIOD) <= 0;
}

static void *watch(void *argument)
{
    struct heartbeat *heartbeat = argument;
    uint64_t quiet_checks = 0, missed_checks = 0;
    while (wait_for_next_check(heartbeat)) {
        /* Read first: the end of a sync is noted as progress before this turns false. */
        bool syncing = heartbeat->syncing;
        quiet_checks = atomic_exchange(&heartbeat->progressed, false) ? 0 : quiet_checks + 1;
        if (quiet_checks <= (syncing ? SYNC_PERIODS * CHECKS_PER_PERIOD : 0)) {
            missed_checks = 0;
            sd_notify(0, "WATCHDOG=1");
        } else if (++missed_checks == CHECKS_PER_PERIOD / 2) {
            log_warning("%s has made no progress for %.1f s, and the watchdog will end "
                        "bass-target unless it does; check the storage under the volume",
                        syncing ? "a sync" : "a message",
                        (double)(quiet_checks * heartbeat->period_us) / CHECKS_PER_PERIOD / 1e6);
        }
    }
    return NULL;
}

int heartbeat_start(struct heartbeat **started, struct error *error)
{
    g_autofree struct heartbeat *heartbeat = g_new0(struct heartbeat, 1);
    if (sd_watchdog_enabled(false, &heartbeat->period_us) > 0) {
        heartbeat->stop_fd = eventfd(0, EFD_CLOEXEC);
        if (heartbeat->stop_fd < 0)
            return fail_errno(error, "cannot start the heartbeat");
        int number = pthread_create(&heartbeat->thread, NULL, watch, heartbeat);
        if (number != 0) {
            close(heartbeat->stop_fd);
            return fail(error, -number, "cannot start the heartbeat: %s", strerror(number));
        }
    }
    *started = g_steal_pointer(&heartbeat);
    return 0;
}

void heartbeat_free(struct heartbeat *heartbeat)
{
    if (heartbeat->period_us > 0) {
        eventfd_write(heartbeat->stop_fd, 1);
        pthread_join(heartbeat->thread, NULL);
        close(heartbeat->stop_fd);
    }
    g_free(heartbeat);
}

void heartbeat_note_progress(struct heartbeat *heartbeat)
{
    atomic_store_explicit(&heartbeat->progressed, true, memory_order_relaxed);
}

uint64_t heartbeat_idle_interval_us(const struct heartbeat *heartbeat)
{
    /* Twice between checks, so that no check can fall between two of them. */
    return heartbeat->period_us > 0 ? heartbeat->period_us / CHECKS_PER_PERIOD / 2 : UINT64_MAX;
}

void heartbeat_set_syncing(struct heartbeat *heartbeat, bool syncing)
{
    heartbeat_note_progress(heartbeat);
    heartbeat->syncing = syncing;
}
