#include "agent/control/client.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#include "agent/control/report.h"
#include "agent/control/stale_mount.h"
#include "agent/mount/table.h"
#include "common/util.h"

static int send_request(const struct slot *slot, const char *line, struct error *error)
{
    struct record record;
    if (slot_read(slot, &record) && process_is_dying(&record.main))
        return fail(error, -ENOTCONN, "bassd is not running");

    struct sockaddr_un address = slot_address(slot);
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof address) == 0 &&
        send(fd, line, strlen(line), MSG_NOSIGNAL) > 0)
        return take_fd(&fd);
    if (errno == EAGAIN)
        return fail(error, -ETIMEDOUT, "bassd does not answer");
    if (errno == ENOENT || errno == ECONNREFUSED || errno == EPIPE)
        return fail(error, -ENOTCONN, "bassd is not running");
    return fail_errno(error, "cannot reach bassd");
}

int control_send(const struct slot *slot, enum request request, struct error *error)
{
    g_autofree char *line = request_format(request, REQUEST_NO_LIMIT);
    return send_request(slot, line, error);
}

/* For a bassd that holds its lock. `cause` is why it gave no status. */
static json_object *status_of_silent(const struct record *record, int cause)
{
    if (cause != -ENOTCONN || process_is_stopped(&record->main)) {
        g_autofree char *reason = process_describe_silence(&record->main, "bassd");
        return report_status(record, "unresponsive", reason);
    }
    g_autofree char *reason = process_is_stopped(&record->volume)
                                  ? process_describe_silence(&record->volume, "the volume process")
                                  : NULL;
    return report_status(record, "starting", reason ?: "bassd is not ready yet");
}

static bool has_overlaid_directories(const char *mountpoint)
{
    AUTO_SLOT struct slot slot = SLOT_NONE;
    struct record record;
    struct error ignored;
    return slot_open(mountpoint, &slot, &ignored) == 0 && slot_read(&slot, &record) &&
           *record.overlay_directories;
}

static int status_without_daemon(const char *mountpoint, const struct slot *slot, int cause,
                                 json_object **status, struct error *error)
{
    struct record record = {0};
    bool recorded = slot_read(slot, &record);
    if (!recorded) {
        g_autoptr(GPtrArray) table = mount_table_read();
        const struct mount_entry *mount = mount_table_at(table, mountpoint);
        if (!mount_is_overlay(mount))
            return fail(error, -ENOENT, "%s is not a BASS mount", mountpoint);
        const struct mount_entry *parent = mount_table_parent(table, mount);
        if (parent && has_overlaid_directories(parent->path))
            return fail(error, -ENOENT, "%s is a directory of the BASS mount at %s: give that",
                        mountpoint, parent->path);
        if (!overlay_is_dead(mountpoint))
            return fail(error, -EREMOTE,
                        "the bassd of %s has no socket in %s: run bassctl in its container, or "
                        "set BASS_RUN_DIR",
                        mountpoint, run_directory());
        g_strlcpy(record.mountpoint, mountpoint, sizeof record.mountpoint);
    }

    bool alive = recorded && slot_is_locked(slot) && !process_is_dying(&record.main);
    if (!alive)
        *status = report_status(&record, "dead",
                                "bassd has ended: 'bassctl umount --force' clears what is left");
    else
        *status = status_of_silent(&record, cause);
    return 0;
}

/* `sent` is what control_send() returned. It closes that connection. */
static int receive_status(const char *mountpoint, const struct slot *slot, int sent,
                          uint64_t deadline_us, json_object **status, struct error *error)
{
    AUTO_CLOSE int fd = sent;
    int result = fd < 0 ? fd : reply_receive(fd, deadline_us, status, error);
    return result < 0 ? status_without_daemon(mountpoint, slot, result, status, error) : 0;
}

int control_status(const char *mountpoint, json_object **status, struct error *error)
{
    AUTO_SLOT struct slot slot = SLOT_NONE;
    int result = slot_open(mountpoint, &slot, error);
    if (result < 0)
        return result;
    int sent = control_send(&slot, REQUEST_STATUS, error);
    return receive_status(mountpoint, &slot, sent, now_us() + CONTROL_PATIENCE_US, status, error);
}

static int call(const char *mountpoint, const char *line, uint64_t deadline_us,
                json_object **result, int *passed_fd, struct error *error)
{
    AUTO_SLOT struct slot slot = SLOT_NONE;
    int code = slot_open(mountpoint, &slot, error);
    if (code < 0)
        return code;
    AUTO_CLOSE int fd = send_request(&slot, line, error);
    if (fd < 0)
        code = fd;
    else if (passed_fd)
        code = reply_receive_descriptor(fd, deadline_us, result, passed_fd, error);
    else
        code = reply_receive(fd, deadline_us, result, error);
    if (code != -ENOTCONN && code != -ETIMEDOUT)
        return code;

    g_autoptr(json_object) status = NULL;
    int found = status_without_daemon(mountpoint, &slot, code, &status, error);
    if (found < 0)
        return found;
    return fail(error, code, "%s is %s: %s", mountpoint, json_get_text(status, "state"),
                json_get_text(status, "reason"));
}

int control_call(const char *mountpoint, enum request request, uint64_t deadline_us,
                 json_object **result, struct error *error)
{
    g_autofree char *line = request_format(request, REQUEST_NO_LIMIT);
    return call(mountpoint, line, deadline_us, result, NULL, error);
}

int control_freeze(const char *mountpoint, uint64_t limit_us, struct error *error)
{
    g_autofree char *line = request_format(REQUEST_FREEZE, limit_us);
    return call(mountpoint, line, UINT64_MAX, NULL, NULL, error);
}

int control_open_cache(const char *mountpoint, json_object **result, int *root_fd,
                       struct error *error)
{
    g_autofree char *line = request_format(REQUEST_CACHE, REQUEST_NO_LIMIT);
    int code = call(mountpoint, line, UINT64_MAX, result, root_fd, error);
    if (code == -EREMOTEIO && g_str_has_suffix(error->text, REQUEST_UNKNOWN))
        return fail(error, -EOPNOTSUPP,
                    "the bassd of %s is from before 'bassctl cache': unmount it and mount it again",
                    mountpoint);
    return code;
}

int control_call_with_extents(const char *mountpoint, enum request request,
                              const struct request_extents *extents, json_object **result,
                              struct error *error)
{
    g_autofree char *line = request_format_extents(request, extents);
    return call(mountpoint, line, UINT64_MAX, result, NULL, error);
}

int control_restart(const char *mountpoint, const struct restart_request *request,
                    json_object **result, struct error *error)
{
    g_autofree char *line = request_format_restart(request);
    if (strlen(line) > REQUEST_SIZE)
        return fail(error, -E2BIG,
                    "the options and the working directory are too long for one "
                    "command: use a configuration file and 'bassctl reload'");
    int code = call(mountpoint, line, UINT64_MAX, result, NULL, error);
    if (code == -EREMOTEIO && g_str_has_suffix(error->text, REQUEST_UNKNOWN))
        return fail(error, -EOPNOTSUPP,
                    "the bassd of %s is too old to hand over, and carries on as it was: to replace "
                    "it, unmount and mount again",
                    mountpoint);
    return code;
}

int control_status_of_all(json_object **statuses, struct error *error)
{
    g_autoptr(GPtrArray) records = NULL;
    int result = registry_list(&records, error);
    if (result < 0)
        return result;

    /* All are asked before any is awaited, so that the waits for silent ones do not add up. */
    g_autoptr(GArray) connections = g_array_new(false, false, sizeof(int));
    for (unsigned i = 0; i < records->len; i++) {
        const struct record *record = records->pdata[i];
        AUTO_SLOT struct slot slot = SLOT_NONE;
        int sent = slot_open(record->mountpoint, &slot, error)
                       ?: control_send(&slot, REQUEST_STATUS, error);
        g_array_append_val(connections, sent);
    }
    uint64_t deadline_us = now_us() + CONTROL_PATIENCE_US;
    *statuses = json_object_new_array();
    for (unsigned i = 0; i < records->len; i++) {
        const struct record *record = records->pdata[i];
        AUTO_SLOT struct slot slot = SLOT_NONE;
        json_object *status;
        int sent = g_array_index(connections, int, i);
        if (slot_open(record->mountpoint, &slot, error) < 0)
            close_fd(&sent);
        else if (receive_status(record->mountpoint, &slot, sent, deadline_us, &status, error) == 0)
            json_object_array_add(*statuses, status);
    }
    return 0;
}
