#include "agent/control/client.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#include "agent/control/report.h"
#include "agent/control/stale_mount.h"
#include "agent/mount/table.h"
#include "common/util.h"

int control_send(const struct slot *slot, enum request request, struct error *error)
{
    struct record record;
    if (slot_read(slot, &record) && process_is_dying(&record.main))
        return fail(error, -ENOTCONN, "bassd is not running");

    struct sockaddr_un address = slot_address(slot);
    const char *line = request_line(request);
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

static int ask(const struct slot *slot, enum request request, uint64_t deadline_us,
               json_object **result, struct error *error)
{
    AUTO_CLOSE int fd = control_send(slot, request, error);
    return fd < 0 ? fd : reply_receive(fd, deadline_us, result, error);
}

static int status_without_daemon(const char *mountpoint, const struct slot *slot, int cause,
                                 json_object **status, struct error *error)
{
    struct record record = {0};
    bool recorded = slot_read(slot, &record);
    if (!recorded) {
        g_autoptr(GPtrArray) table = mount_table_read();
        if (!mount_is_overlay(mount_table_at(table, mountpoint)))
            return fail(error, -ENOENT, "%s is not a BASS mount", mountpoint);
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
    else if (cause == -ENOTCONN)
        *status = report_status(&record, "starting", "bassd is not ready yet");
    else
        *status = report_status(&record, "unresponsive", "bassd does not answer");
    return 0;
}

int control_status(const char *mountpoint, json_object **status, struct error *error)
{
    AUTO_SLOT struct slot slot = SLOT_NONE;
    int result = slot_open(mountpoint, &slot, error);
    if (result < 0)
        return result;
    result = ask(&slot, REQUEST_STATUS, now_us() + CONTROL_PATIENCE_US, status, error);
    return result < 0 ? status_without_daemon(mountpoint, &slot, result, status, error) : 0;
}

int control_call(const char *mountpoint, enum request request, uint64_t deadline_us,
                 json_object **result, struct error *error)
{
    AUTO_SLOT struct slot slot = SLOT_NONE;
    int code = slot_open(mountpoint, &slot, error);
    if (code == 0)
        code = ask(&slot, request, deadline_us, result, error);
    if (code != -ENOTCONN)
        return code;

    g_autoptr(json_object) status = NULL;
    code = status_without_daemon(mountpoint, &slot, code, &status, error);
    if (code < 0)
        return code;
    return fail(error, -ENOTCONN, "%s is %s: %s", mountpoint, json_get_text(status, "state"),
                json_get_text(status, "reason"));
}

int control_status_of_all(json_object **statuses, struct error *error)
{
    g_autoptr(GPtrArray) records = NULL;
    int result = registry_list(&records, error);
    if (result < 0)
        return result;
    *statuses = json_object_new_array();
    for (unsigned i = 0; i < records->len; i++) {
        const struct record *record = records->pdata[i];
        json_object *status;
        if (control_status(record->mountpoint, &status, error) == 0)
            json_object_array_add(*statuses, status);
    }
    return 0;
}
