#include "agent/control/stack.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "agent/control/client.h"
#include "agent/control/stale_mount.h"
#include "agent/mount/device_name.h"
#include "agent/mount/holders.h"
#include "agent/mount/lower.h"
#include "agent/mount/table.h"
#include "common/log.h"
#include "common/program.h"
#include "common/util.h"

/* Of the five minutes that bass@.service has to stop, this leaves two for the final flush. */
#define SERVICES_PATIENCE_US (180 * US_PER_SECOND)
#define STEP_PATIENCE_US (60 * US_PER_SECOND)
#define BUSY_PATIENCE_US (2 * US_PER_SECOND)
#define RETRY_US (50 * US_PER_MS)

#define LVM_ONLINE_DIRECTORY "/run/lvm/pvs_online"

struct stack {
    const char *name;
    enum stack_manner manner;
    GArray *layers; /* of struct layer, from the top down; the last is the loop device */
    int result;     /* the first failure to store something */
    struct error *error;
};

bool record_has_device_name(const struct record *record)
{
    return !*record->fs_type && device_name_is_path(record->mountpoint);
}

static void note_loss(struct stack *stack, const char *path, const char *cause)
{
    if (stack->result == 0 && stack->manner != STACK_DEAD)
        stack->result = fail(stack->error, -EIO, "writes to %s, which lies on %s, may be lost: %s",
                             path, stack->name, cause);
}

static bool lies_on(const struct stack *stack, const struct mount_entry *mount)
{
    /* Btrfs shows a device number of its own. */
    struct stat source;
    bool has_node = g_str_has_prefix(mount->source, "/dev/") && stat(mount->source, &source) == 0;
    for (unsigned i = 0; i < stack->layers->len; i++) {
        dev_t device = g_array_index(stack->layers, struct layer, i).device;
        if (mount->device == device || (has_node && source.st_rdev == device))
            return true;
    }
    return false;
}

/* The newest first. Free it with g_strfreev(). */
static char **find_mountpoints(const struct stack *stack)
{
    g_autoptr(GPtrArray) table = mount_table_read();
    g_autoptr(GStrvBuilder) paths = g_strv_builder_new();
    for (unsigned i = table->len; i-- > 0;) {
        const struct mount_entry *mount = table->pdata[i];
        if (lies_on(stack, mount))
            g_strv_builder_add(paths, mount->path);
    }
    return g_strv_builder_end(paths);
}

static bool systemctl_says(const char *const *argv, const char *word)
{
    g_autofree char *answer = NULL;
    struct error ignored;
    return program_run(argv, now_us() + STEP_PATIENCE_US, &answer, &ignored) == 0 &&
           strstr(answer, word);
}

/*
 * At shutdown, a mount without _netdev is stopped only after we are. Its order before
 * local-fs.target proves nothing, since systemd gives that to any mount while an overlay covers it.
 */
static bool would_wait_for_us(const char *path)
{
    const char *of_mount[] = {"systemctl", "show", "--property=Before,WantedBy", path, NULL};
    const char *of_system[] = {"systemctl", "show", "--property=SystemState", NULL};
    return !systemctl_says(of_mount, "remote-fs.target") && systemctl_says(of_system, "stopping");
}

static void stop_units(const struct stack *stack)
{
    uint64_t deadline_us = now_us() + SERVICES_PATIENCE_US;
    g_auto(GStrv) paths = find_mountpoints(stack);
    for (char **path = paths; *path; path++) {
        const char *argv[] = {"systemctl", "stop", *path, NULL};
        struct error cause;
        if (!would_wait_for_us(*path) && program_run(argv, deadline_us, NULL, &cause) < 0)
            log_warning("systemd has not unmounted %s: %s", *path, cause.text);
    }
}

static void stop_overlay(struct stack *stack, const char *mountpoint)
{
    struct error cause;
    g_autoptr(json_object) status = NULL;
    if (control_status(mountpoint, &status, &cause) < 0)
        return;
    /* One that is ending by itself is only awaited, and reports its own failures. */
    uint64_t deadline_us = now_us() + STEP_PATIENCE_US;
    if (strcmp(json_get_text(status, "state"), "stopping") != 0 &&
        control_call(mountpoint, REQUEST_STOP_BY_FORCE, deadline_us, NULL, &cause) < 0)
        note_loss(stack, mountpoint, cause.text);

    AUTO_SLOT struct slot slot = SLOT_NONE;
    if (slot_open(mountpoint, &slot, &cause) < 0 ||
        stale_mount_clear(mountpoint, &slot, &cause) < 0)
        note_loss(stack, mountpoint, cause.text);
}

/* They hold bytes that no sync of the file system below would find. */
static void stop_overlays_within(struct stack *stack, const char *path)
{
    g_autoptr(GPtrArray) records = NULL;
    struct error ignored;
    registry_list(&records, &ignored);
    for (unsigned i = 0; records && i < records->len; i++) {
        const struct record *record = records->pdata[i];
        if (path_is_within(record->source, path))
            stop_overlay(stack, record->mountpoint);
    }
}

static bool is_uppermost(const struct stack *stack, const char *path)
{
    g_autoptr(GPtrArray) table = mount_table_read();
    const struct mount_entry *mount = mount_table_at(table, path);
    return mount && lies_on(stack, mount);
}

/* Unmounting reports no errors, so this looks for them first. */
static void flush_file_system(struct stack *stack, const char *path)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd >= 0)
        lower_thaw(fd); /* frozen, it would keep its device for ever */
    if (fd < 0 || syncfs(fd) < 0)
        note_loss(stack, path, strerror(errno));
}

static void unmount_when_idle(struct stack *stack, const char *path)
{
    flush_file_system(stack, path);
    uint64_t deadline_us = now_us() + BUSY_PATIENCE_US;
    while (umount2(path, UMOUNT_NOFOLLOW) < 0 && errno == EBUSY && now_us() < deadline_us)
        g_usleep(RETRY_US);
}

/* Their writes could never be stored, and so must not succeed. */
static void shut_out_users(struct stack *stack, const char *path)
{
    log_warning("%s is still in use, and further use will fail", path);
    AUTO_LOWER struct lower lower = LOWER_NONE;
    lower.root_fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    lower_shut_down(&lower, stack->manner != STACK_DEAD);
    umount2(path, MNT_DETACH | UMOUNT_NOFOLLOW);
}

/* Another mount may cover one of ours, and must not be taken for it. */
static void for_each_mount(struct stack *stack, void (*step)(struct stack *, const char *))
{
    g_auto(GStrv) paths = find_mountpoints(stack);
    for (char **path = paths; *path; path++)
        if (is_uppermost(stack, *path))
            step(stack, *path);
}

/* A file system may have several mounts, so each step is done for all before the next. */
static void unmount_file_systems(struct stack *stack)
{
    g_auto(GStrv) paths = find_mountpoints(stack);
    for (char **path = paths; *path; path++)
        stop_overlays_within(stack, *path);
    for_each_mount(stack, unmount_when_idle);
    for_each_mount(stack, flush_file_system);
    for_each_mount(stack, shut_out_users);
}

/* LVM activates a volume group by itself only once, unless it is told that the device has gone. */
static void tell_lvm_of_removal(dev_t device)
{
    g_autofree char *numbers = g_strdup_printf("%u:%u", major(device), minor(device));
    const char *argv[] = {"lvm", "pvscan", "--cache", numbers, NULL};
    g_autofree char *remarks = NULL; /* it says that there is no such device */
    struct error ignored;
    if (access(LVM_ONLINE_DIRECTORY, F_OK) == 0)
        program_run(argv, now_us() + STEP_PATIENCE_US, &remarks, &ignored);
}

/* One that is still in use goes with its last user. */
static void remove_mappings(const struct stack *stack)
{
    for (unsigned i = 0; i < stack->layers->len; i++) {
        const struct layer *layer = &g_array_index(stack->layers, struct layer, i);
        const char *argv[] = {"dmsetup", "remove", "--deferred", "--", layer->mapping, NULL};
        struct error cause;
        if (*layer->mapping && program_run(argv, now_us() + STEP_PATIENCE_US, NULL, &cause) < 0)
            log_warning("cannot remove the mapping %s: %s", layer->mapping, cause.text);
    }
}

/* A file system that is mounted in another namespace, or covered, is out of our reach. */
static void flush_what_remains(struct stack *stack, const struct loop *loop)
{
    for (uint64_t deadline_us = now_us() + BUSY_PATIENCE_US;
         loop_is_busy(loop) && now_us() < deadline_us;)
        g_usleep(RETRY_US);
    if (!loop_is_busy(loop))
        return;
    log_warning("%s is still in use, and further use will fail", stack->name);
    struct error cause;
    if (stack->manner != STACK_DEAD &&
        program_run((const char *[]){"sync", NULL}, now_us() + STEP_PATIENCE_US, NULL, &cause) < 0)
        note_loss(stack, "a file system", cause.text);
}

int stack_take_down(const struct record *record, enum stack_manner manner, struct error *error)
{
    struct loop loop;
    if (!loop_reopen(record->loop, &loop))
        return 0;
    g_autoptr(GArray) layers = holders_list(loop.device);
    struct stack stack = {record->mountpoint, manner, layers, 0, error};
    if (manner != STACK_AT_ONCE && systemd_is_running())
        stop_units(&stack);
    unmount_file_systems(&stack);
    remove_mappings(&stack);
    flush_what_remains(&stack, &loop);
    close_fd(&loop.fd);
    /* Last, since a mapping may have gone only with a late user. */
    for (unsigned i = 0; i < layers->len; i++) {
        const struct layer *layer = &g_array_index(layers, struct layer, i);
        if (*layer->mapping && layer->is_held)
            tell_lvm_of_removal(layer->device);
    }
    return stack.result;
}

void stack_note_device_freed(const struct record *record)
{
    g_autofree char *path = g_strdup_printf("/dev/loop%u", record->loop.number);
    struct stat node;
    if (record->loop.sequence && stat(path, &node) == 0)
        tell_lvm_of_removal(node.st_rdev);
}
