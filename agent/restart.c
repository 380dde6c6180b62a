#include "agent/restart.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "agent/control/report.h"
#include "agent/handover/counters.h"
#include "agent/handover/stand_in.h"
#include "agent/handover/successor.h"
#include "agent/inherited_options.h"
#include "common/log.h"
#include "common/state_directory.h"
#include "fuse/overlay/handover.h"

/* For each step while programs run, and for each while they are paused. */
#define PATIENCE_US (30 * US_PER_SECOND)
#define PAUSED_PATIENCE_US (5 * US_PER_SECOND)

struct restart {
    const struct service *service;
    int caller_fd;
    struct overlay *overlay;      /* or NULL */
    struct volume_client *volume; /* or NULL */
    struct successor successor;
    int new_volume_fd; /* leads to that, until our volume has it */
    int pause_fd;
    uint64_t paused_us;
};

static void describe_process(const struct instance_config *instance, struct parcel *offer)
{
    parcel_put_number(offer, "syslog", log_goes_to_syslog());
    parcel_put_fd(offer, "state-directory", state_directory_pinned_fd());
    stand_in_offer(offer);
    parcel_put_number(offer, "started-us", instance->started_us);
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    for (unsigned i = instance->process_warnings; i < instance->warnings->len; i++)
        g_strv_builder_add(builder, instance->warnings->pdata[i]);
    g_auto(GStrv) warnings = g_strv_builder_end(builder);
    parcel_put_texts(offer, "warnings", (const char *const *)warnings);
}

/* What the new one has to make room for, and what it may count as free. */
static void describe_load(const struct instance_config *instance, struct parcel *offer)
{
    const struct stats *stats = instance->stats;
    parcel_put_number(offer, "open-files", stats->absorbing_files + stats->passthrough_files);
    uint64_t disk_bytes = 0;
    for (int i = 0; i < CLASS_COUNT; i++)
        disk_bytes += stats->classes[i].disk_bytes;
    parcel_put_text(offer, "cache.directory", instance->options->cache_directory);
    parcel_put_number(offer, "cache.disk-bytes", disk_bytes);
}

static void describe_mount(const struct service *service, struct parcel *offer)
{
    const struct parts *parts = service->parts;
    slot_offer(service->slot, offer);
    server_offer(service->server, offer);
    if (parts->device)
        device_offer(parts->device, offer);
    file_system_offer(parts->fs, offer);
    visible_offer(parts->visible, offer);
    freeze_offer(parts->freeze, offer);
}

static int prepare(struct restart *restart, const struct restart_request *request,
                   struct error *error)
{
    const struct service *service = restart->service;
    int ends[2];
    int result = parcel_socket_pair(ends, error);
    if (result < 0)
        return result;
    restart->new_volume_fd = ends[0];
    AUTO_CLOSE int old_volume_fd = ends[1];
    g_autoptr(Parcel) offer = parcel_new("offer");
    parcel_put_fd(offer, "volume.predecessor", old_volume_fd);
    inherited_options_offer(service->instance, request, offer);
    describe_process(service->instance, offer);
    describe_load(service->instance, offer);
    describe_mount(service, offer);

    uint64_t deadline_us = now_us() + PATIENCE_US;
    result = successor_start(service->parts->options->mountpoint, &restart->successor, error);
    if (result == 0)
        result = successor_send(&restart->successor, offer, deadline_us, error);
    close_fd(&old_volume_fd);
    if (result == 0)
        result = successor_await(&restart->successor, "prepared", deadline_us, restart->caller_fd,
                                 error);
    if (result == 0 && restart->overlay)
        result = overlay_catch_up(restart->overlay, now_us() + PATIENCE_US, error);
    return result;
}

/* From the top down: the overlay needs the volume to answer and to drain. */
static int pause_service(struct restart *restart, struct error *error)
{
    restart->paused_us = now_us();
    uint64_t deadline_us = restart->paused_us + PAUSED_PATIENCE_US;
    int result = restart->overlay ? overlay_quiesce(restart->overlay, deadline_us, error) : 0;
    if (result == 0 && restart->volume)
        result = volume_pause(restart->volume, restart->new_volume_fd, deadline_us,
                              &restart->pause_fd, error);
    close_fd(&restart->new_volume_fd);
    return result;
}

static int pass_state(struct restart *restart, struct error *error)
{
    g_autoptr(Parcel) state = parcel_new("state");
    remount_save(restart->service->parts->remount, state);
    if (restart->overlay)
        overlay_save(restart->overlay, state);
    uint64_t deadline_us = now_us() + PAUSED_PATIENCE_US;
    int result = successor_send(&restart->successor, state, deadline_us, error);
    return result ?: successor_await(&restart->successor, "ready", deadline_us, -1, error);
}

static void carry_on(struct restart *restart)
{
    successor_kill(&restart->successor);
    close_fd(&restart->new_volume_fd);
    close_fd(&restart->pause_fd);
    if (restart->overlay)
        overlay_carry_on(restart->overlay);
    successor_reap(&restart->successor);
}

/* So that `bassctl umount --force` can end it, if it hangs before it has written its own. */
static void name_successor_in_record(const struct restart *restart)
{
    struct record record;
    if (!slot_read(restart->service->slot, &record))
        return;
    record.main = process_identify(restart->successor.pid);
    slot_write(restart->service->slot, &record, &(struct error){0});
}

static int commit(struct restart *restart, struct error *error)
{
    const struct service *service = restart->service;
    watchdog_stop(service->watchdog);
    close_fd(&restart->pause_fd);
    stand_in_follow(restart->successor.pid);
    name_successor_in_record(restart);

    g_autoptr(Parcel) last = parcel_new("commit");
    counters_save(service->instance->stats, last);
    server_hand_over(service->server, last);
    int result = successor_send(&restart->successor, last, UINT64_MAX, error);
    return result ?: successor_await(&restart->successor, "serving", UINT64_MAX, -1, error);
}

static void pass_on_signals(const struct restart *restart)
{
    int fd = restart->service->signal_fd;
    struct signalfd_siginfo signal;
    while (poll(&(struct pollfd){fd, POLLIN, 0}, 1, 0) > 0 && read(fd, &signal, sizeof signal) > 0)
        kill(restart->successor.pid, (int)signal.ssi_signo);
}

/* Nothing is taken down or freed: all that we have open is the new process's now. */
static _Noreturn void retire(struct restart *restart)
{
    const char *path = restart->service->parts->options->mountpoint;
    struct error cause, error;
    if (commit(restart, &cause) < 0) {
        error_set(&error,
                  "%s has failed in the last step of the restart, and what was not synced "
                  "is lost: %s",
                  path, cause.text);
        log_error("%s", error.text);
        reply_send_error(restart->caller_fd, &error);
        successor_kill(&restart->successor);
        _exit(EXIT_FAILURE);
    }
    uint64_t pause_us = now_us() - restart->paused_us;
    log_info("%s is handed over to process %d, after a pause of %ju ms", path,
             restart->successor.pid, (uintmax_t)(pause_us / US_PER_MS));
    if (restart->volume)
        volume_reap(restart->volume);
    json_object *result = json_object_new_object();
    json_object_object_add(result, "pause_us", json_object_new_uint64(pause_us));
    reply_send(restart->caller_fd, result);
    pass_on_signals(restart);
    stand_in_or_exit(path);
}

int restart_hand_over(const struct service *service, const struct job *job, struct error *error)
{
    const struct parts *parts = service->parts;
    const char *path = parts->options->mountpoint;
    if (freeze_state(parts->freeze) == FREEZE_ON)
        return fail(error, -EBUSY, "%s is frozen: run 'bassctl thaw' first", path);
    struct restart restart = {
        .service = service,
        .caller_fd = job->fd,
        .overlay = visible_overlay(parts->visible),
        .volume = device_volume(parts->device),
        .successor = {.socket_fd = -1},
        .new_volume_fd = -1,
        .pause_fd = -1,
    };
    g_auto(RestartRequest) request = request_parse_restart(job->line);
    struct error cause;
    int result = prepare(&restart, &request, &cause);
    if (result == 0)
        result = pause_service(&restart, &cause) ?: pass_state(&restart, &cause);
    if (result == 0 && restart.volume)
        result = volume_retire(restart.pause_fd, &cause) == -EREMOTEIO ? -EREMOTEIO : 0;
    if (result == 0)
        retire(&restart);

    carry_on(&restart);
    g_autofree char *failures =
        result == -ETIMEDOUT ? report_failures(service->instance->stats) : NULL;
    error_set(error, "%s carries on as it was: %s%s%s", path, cause.text, failures ? "; " : "",
              failures ?: "");
    log_warning("%s", error->text);
    return result;
}
