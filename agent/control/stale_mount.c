#include "agent/control/stale_mount.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/control/client.h"
#include "agent/control/stack.h"
#include "agent/mount/device_name.h"
#include "agent/mount/lower.h"
#include "agent/mount/table.h"
#include "common/util.h"

/* Longer than an orphaned volume goes on flushing. */
#define DEATH_PATIENCE_US (20 * US_PER_SECOND)
#define RETRY_US (20 * US_PER_MS)

bool overlay_is_dead(const char *mountpoint)
{
    /* In a child, because a daemon that is alive but stuck would never answer. */
    pid_t child = fork();
    if (child == 0) {
        close_range(0, ~0U, 0);
        struct statfs ignored;
        _exit(statfs(mountpoint, &ignored) < 0 && (errno == ENOTCONN || errno == ECONNABORTED));
    }
    if (child < 0)
        return false;
    int status = 0;
    uint64_t deadline_us = now_us() + CONTROL_PATIENCE_US;
    while (waitpid(child, &status, WNOHANG) == 0) {
        if (now_us() >= deadline_us) {
            kill(child, SIGKILL);
            return false;
        }
        g_usleep(US_PER_MS);
    }
    return WIFEXITED(status) && WEXITSTATUS(status) == 1;
}

static int refuse_live(const char *mountpoint, const struct slot *slot, struct error *error)
{
    AUTO_CLOSE int fd = control_send(slot, REQUEST_STATUS, error);
    g_autoptr(json_object) status = NULL;
    if (fd < 0 || reply_receive(fd, now_us() + CONTROL_PATIENCE_US, &status, error) < 0 ||
        strcmp(json_get_text(status, "state"), "stopping") == 0)
        return 0;
    return fail(error, -EBUSY, "%s is already %s, from %s", mountpoint,
                device_name_is_path(mountpoint) ? "attached" : "mounted",
                json_get_text(status, "source"));
}

static int detach_mount(const char *mountpoint, struct error *error)
{
    if (umount2(mountpoint, MNT_DETACH | UMOUNT_NOFOLLOW) < 0)
        return fail_errno(error, "cannot unmount the stale mount at %s", mountpoint);
    return 1;
}

static int clear_overlay(const char *mountpoint, struct error *error)
{
    g_autoptr(GPtrArray) table = mount_table_read();
    if (!mount_is_overlay(mount_table_at(table, mountpoint)))
        return 0;
    if (!overlay_is_dead(mountpoint))
        return fail(error, -EBUSY, "%s is already mounted, by a bassd that is not listed in %s",
                    mountpoint, run_directory());
    return detach_mount(mountpoint, error);
}

/* Programs may still hold files of the old file system, and their writes must not succeed. */
static int clear_loop(const struct record *record, struct error *error)
{
    struct loop loop;
    if (!loop_reopen(record->loop, &loop)) {
        loop_restore_requests(record->loop.number, record->usual_request_kib);
        return 0;
    }
    AUTO_LOWER struct lower lower = LOWER_NONE;
    if (*record->fs_type && loop_is_busy(&loop) &&
        lower_join(loop.path, record->fs_type, &lower, error) == 0) {
        lower_shut_down(&lower, false);
        lower_thaw(lower.root_fd);
        lower_close(&lower);
    }

    g_autoptr(GPtrArray) table = mount_table_read();
    const struct mount_entry *mount = mount_table_at(table, record->mountpoint);
    int result = mount && mount->device == loop.device ? detach_mount(mount->path, error) : 0;
    loop.usual_request_kib = record->usual_request_kib;
    loop_release(&loop, 0);
    return result;
}

static int clear_lower(const struct record *record, struct error *error)
{
    if (record->loop.sequence)
        return clear_loop(record, error);
    AUTO_CLOSE int fd =
        record->frozen ? open(record->source, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    if (fd >= 0)
        lower_thaw(fd);
    return 0;
}

/* Ends the connection that all overlaid directories share, and leaves them covered. */
static void abort_overlaid_directories(const struct record *record, const GPtrArray *table)
{
    const struct mount_entry *top = mount_table_at(table, record->mountpoint);
    for (unsigned i = 0; top && *record->overlay_directories && i < table->len; i++) {
        const struct mount_entry *mount = table->pdata[i];
        if (mount->parent_id != top->id || !mount_is_overlay(mount) || !mount->root[1])
            continue;
        /* The descriptor makes the unmount fail, but only after the abort. */
        AUTO_CLOSE int fd = open(mount->path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
        if (fd >= 0)
            umount2(mount->path, MNT_FORCE | UMOUNT_NOFOLLOW);
    }
}

/* Threads of a killed bassd may wait for a page of its own mount, or for a frozen file system. */
static void free_stuck_threads(const struct record *record)
{
    struct error ignored;
    g_autoptr(GPtrArray) table = mount_table_read();
    if (mount_is_overlay(mount_table_at(table, record->mountpoint)))
        umount2(record->mountpoint, MNT_FORCE | MNT_DETACH | UMOUNT_NOFOLLOW);
    else
        abort_overlaid_directories(record, table);
    /* With overlay=DIR, fsfreeze reaches the file system and leaves no record. */
    if (record->frozen || (*record->overlay_directories && process_wait(&record->volume, 0)))
        clear_lower(record, &ignored);
}

static int wait_for_lock(const char *mountpoint, struct slot *slot, struct error *error)
{
    for (uint64_t deadline_us = now_us() + DEATH_PATIENCE_US;; g_usleep(RETRY_US)) {
        int result = slot_lock(slot, error);
        if (result != -EBUSY)
            return result;
        struct record record;
        if (slot_read(slot, &record) && process_is_dying(&record.main))
            free_stuck_threads(&record);
        result = refuse_live(mountpoint, slot, error);
        if (result < 0)
            return result;
        if (now_us() >= deadline_us)
            return fail(error, -EBUSY,
                        "a bassd that does not answer has %s: 'bassctl umount --force' ends it",
                        mountpoint);
    }
}

static void wait_for_death(const struct record *record)
{
    uint64_t deadline_us = now_us() + DEATH_PATIENCE_US;
    if (!process_wait(&record->volume, deadline_us)) {
        process_kill(&record->volume);
        process_wait(&record->volume, now_us() + CONTROL_PATIENCE_US);
    }
    process_wait(&record->main, now_us() + CONTROL_PATIENCE_US);
}

int stale_mount_clear(const char *mountpoint, struct slot *slot, struct error *error)
{
    int result = wait_for_lock(mountpoint, slot, error);
    if (result < 0)
        return result;
    struct record record = {0};
    bool recorded = slot_read(slot, &record);
    wait_for_death(&record);

    if (record_has_device_name(&record)) {
        stack_take_down(&record, STACK_DEAD, error);
        device_name_withdraw(mountpoint, record.loop, slot->directory_fd);
    }
    int overlays = clear_overlay(mountpoint, error);
    if (overlays < 0)
        return overlays;
    result = clear_lower(&record, error);
    if (result < 0)
        return result;
    if (record_has_device_name(&record))
        stack_note_device_freed(&record);
    slot_clear(slot);
    return recorded || overlays;
}
