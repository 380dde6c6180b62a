#include "cli/waiting.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>

#include "agent/control/client.h"
#include "agent/control/report.h"
#include "common/log.h"
#include "common/util.h"

/* Longer than `status` and `stats` take to give up by themselves. */
#define FIRST_LOOK_US (5 * US_PER_SECOND)
#define LOOK_US US_PER_SECOND
/* With no fault in sight, a wait is worth a line only after this long. */
#define FIRST_NOTICE_US (10 * US_PER_SECOND)
#define REPEAT_US (30 * US_PER_SECOND)

static _Atomic(const char *) subject;
static atomic_bool ended;

/* Starting and stopping are what `mount` and `umount` wait for, and no fault by themselves. */
static bool is_faulty(const char *state)
{
    return !state_is_healthy(state) && strcmp(state, "starting") != 0 &&
           strcmp(state, "stopping") != 0;
}

/* The status that best explains the wait, or NULL. */
static json_object *find_cause(void)
{
    const char *mountpoint = subject;
    g_autoptr(json_object) found = NULL;
    struct error ignored;
    if (mountpoint)
        return control_status(mountpoint, &found, &ignored) < 0 ? NULL : g_steal_pointer(&found);
    if (control_status_of_all(&found, &ignored) < 0)
        return NULL;
    for (size_t i = 0; i < json_count(found); i++) {
        json_object *status = json_object_array_get_idx(found, i);
        const char *state = json_get_text(status, "state");
        /* A stale mount fails at once, and keeps nobody waiting. */
        if (is_faulty(state) && strcmp(state, "dead") != 0)
            return json_object_get(status);
    }
    return NULL;
}

static void print_notice(json_object *status, uint64_t waited_us)
{
    unsigned seconds = (unsigned)(waited_us / US_PER_SECOND);
    const char *reason = json_get_text(status, "reason");
    if (status)
        log_info("still waiting after %u s; %s is %s%s%s", seconds,
                 json_get_text(status, "mountpoint"), json_get_text(status, "state"),
                 *reason ? ": " : "", reason);
    else
        log_info("still waiting after %u s", seconds);
}

static void *watch(void *unused)
{
    uint64_t start_us = now_us(), notice_us = start_us + FIRST_NOTICE_US;
    bool was_faulty = false;
    for (g_usleep(FIRST_LOOK_US); !ended; g_usleep(LOOK_US)) {
        g_autoptr(json_object) status = find_cause();
        bool faulty = status && is_faulty(json_get_text(status, "state"));
        if (!ended && (now_us() >= notice_us || (faulty && !was_faulty))) {
            print_notice(status, now_us() - start_us);
            notice_us = now_us() + REPEAT_US;
        }
        was_faulty = faulty;
    }
    return unused;
}

void waiting_start(void)
{
    /* The thread inherits the mask, and must not take a signal that a command waits for. */
    sigset_t all, usual;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &usual);
    pthread_t thread;
    if (pthread_create(&thread, NULL, watch, NULL) == 0)
        pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &usual, NULL);
}

void waiting_set_mount(const char *mountpoint)
{
    subject = g_intern_string(mountpoint); /* never freed, so the thread can always read it */
}

void waiting_end(void)
{
    ended = true;
}
