#include "agent/control/stack.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "agent/control/client.h"
#include "agent/control/forced_stop.h"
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
    GArray *layers;         /* of struct layer, from the top down; the last is the loop device */
    uint64_t busy_until_us; /* for how long a mount that is in use is waited for */
    int result;             /* the first failure to store something */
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

static bool has_layer(const struct stack *stack, dev_t device)
{
    for (unsigned i = 0; i < stack->layers->len; i++)
        if (g_array_index(stack->layers, struct layer, i).device == device)
            return true;
    return false;
}

static bool lies_on(const struct stack *stack, const struct mount_entry *mount)
{
    /* Btrfs shows a device number of its own. */
    struct stat source;
    bool has_node = g_str_has_prefix(mount->source, "/dev/") && stat(mount->source, &source) == 0;
    return has_layer(stack, mount->device) || (has_node && has_layer(stack, source.st_rdev));
}

/* Another disk may cover the mount or one of its parents, and must not be taken for it. */
static bool leads_to_ours(const struct stack *stack, const char *path, bool or_its_overlay)
{
    g_autoptr(GPtrArray) table = mount_table_read();
    const struct mount_entry *mount = mount_table_reached_by(table, path);
    if (or_its_overlay && mount_is_overlay(mount))
        mount = mount_table_parent(table, mount);
    return mount && lies_on(stack, mount) && strcmp(mount->path, path) == 0;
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

/* All at once, so that one slow service takes no time from the others. */
static void stop_units(const struct stack *stack)
{
    g_auto(GStrv) paths = find_mountpoints(stack);
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_add_many(builder, "systemctl", "stop", NULL);
    for (char **path = paths; *path; path++)
        if (leads_to_ours(stack, *path, true) && !would_wait_for_us(*path))
            g_strv_builder_add(builder, *path);
    g_auto(GStrv) argv = g_strv_builder_end(builder);
    struct error cause;
    if (argv[2] &&
        program_run((const char *const *)argv, now_us() + SERVICES_PATIENCE_US, NULL, &cause) < 0)
        log_warning("systemd has not unmounted all that lies on %s: %s", stack->name, cause.text);
}

static void stop_overlay(struct stack *stack, const char *mountpoint)
{
    struct error cause;
    g_autoptr(json_object) status = NULL;
    if (control_status(mountpoint, &status, &cause) < 0)
        return;
    AUTO_SLOT struct slot slot = SLOT_NONE;
    int result = slot_open(mountpoint, &slot, &cause);
    /* One that is ending by itself is only awaited, and reports its own failures. */
    if (result == 0 && strcmp(json_get_text(status, "state"), "stopping") != 0 &&
        forced_stop(mountpoint, &slot, STEP_PATIENCE_US, &cause) < 0)
        note_loss(stack, mountpoint, cause.text);
    if (result < 0 || stale_mount_clear(mountpoint, &slot, &cause) < 0)
        note_loss(stack, mountpoint, cause.text);
}

static bool is_overlay_on(const struct stack *stack, const struct record *record)
{
    if (record->source_device || *record->source != '/')
        return has_layer(stack, record->source_device);
    g_auto(GStrv) paths = find_mountpoints(stack);
    for (char **path = paths; *path; path++)
        if (path_is_within(record->source, *path))
            return true;
    return false;
}

/* They hold bytes that no sync of the file system below would find. */
static void stop_overlays(struct stack *stack)
{
    g_autoptr(GPtrArray) records = NULL;
    struct error ignored;
    registry_list(&records, &ignored);
    for (unsigned i = 0; records && i < records->len; i++) {
        const struct record *record = records->pdata[i];
        if (is_overlay_on(stack, record))
            stop_overlay(stack, record->mountpoint);
    }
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
    while (umount2(path, UMOUNT_NOFOLLOW) < 0 && errno == EBUSY && now_us() < stack->busy_until_us)
        g_usleep(RETRY_US);
}

/* Their writes could never be stored, and so must not succeed. */
static void shut_out_users(struct stack *stack, const char *path)
{
    log_warning("%s is still in use: further use will fail, and mounts inside it are detached",
                path);
    AUTO_LOWER struct lower lower = LOWER_NONE;
    lower.root_fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    lower_shut_down(&lower, stack->manner != STACK_DEAD);
    umount2(path, MNT_DETACH | UMOUNT_NOFOLLOW);
}

static void for_each_mount(struct stack *stack, void (*step)(struct stack *, const char *))
{
    g_auto(GStrv) paths = find_mountpoints(stack);
    for (char **path = paths; *path; path++)
        if (leads_to_ours(stack, *path, false))
            step(stack, *path);
}

/* For what is out of our reach: covered, mounted in another namespace, or in an image file. */
static void sync_everything(struct stack *stack)
{
    struct error cause;
    if (stack->manner != STACK_DEAD &&
        program_run((const char *[]){"sync", NULL}, now_us() + STEP_PATIENCE_US, NULL, &cause) < 0)
        note_loss(stack, "a file system", cause.text);
}

/* A file system may have several mounts, so each step is done for all before the next. */
static void unmount_file_systems(struct stack *stack)
{
    stop_overlays(stack);
    stack->busy_until_us = now_us() + BUSY_PATIENCE_US;
    for_each_mount(stack, unmount_when_idle);
    g_auto(GStrv) busy = find_mountpoints(stack);
    if (*busy)
        sync_everything(stack);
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

static void flush_what_remains(struct stack *stack, const struct loop *loop)
{
    for (uint64_t deadline_us = now_us() + BUSY_PATIENCE_US;
         loop_is_busy(loop) && now_us() < deadline_us;)
        g_usleep(RETRY_US);
    if (!loop_is_busy(loop))
        return;
    log_warning("%s is still in use, and further use will fail", stack->name);
    sync_everything(stack);
}

int stack_take_down(const struct record *record, enum stack_manner manner, struct error *error)
{
    struct loop loop;
    if (!loop_reopen(record->loop, &loop))
        return 0;
    g_autoptr(GArray) layers = holders_list(loop.device);
    struct stack stack = {
        .name = record->mountpoint, .manner = manner, .layers = layers, .error = error};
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
