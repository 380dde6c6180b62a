#include "agent/control/registry.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/control/protocol.h"
#include "common/util.h"

#define RECORD_SUFFIX ".json"

struct name {
    char text[48];
};

static struct name name_of(const struct slot *slot, const char *suffix)
{
    struct name name;
    snprintf(name.text, sizeof name.text, "%s%s", slot->key, suffix);
    return name;
}

const char *run_directory(void)
{
    const char *path = getenv("BASS_RUN_DIR");
    return path && *path ? path : "/run/bass";
}

static int open_run_directory(struct error *error)
{
    const char *path = run_directory();
    if (geteuid() != 0)
        return fail(error, -EPERM, "this needs root: use sudo");
    if (g_mkdir_with_parents(path, 0700) < 0)
        return fail_errno(error, "cannot make %s", path);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return fail_errno(error, "cannot open %s", path);
    /* A record says which processes to kill and what to unmount. */
    if (status.st_uid != 0 || status.st_mode & (S_IWGRP | S_IWOTH))
        return fail(error, -EPERM, "%s must belong to root and be writable by nobody else", path);
    return take_fd(&fd);
}

int slot_open(const char *mountpoint, struct slot *slot, struct error *error)
{
    int fd = open_run_directory(error);
    if (fd < 0)
        return fd;
    *slot = (struct slot){.directory_fd = fd, .lock_fd = -1};
    g_autofree char *hash = g_compute_checksum_for_string(G_CHECKSUM_SHA256, mountpoint, -1);
    g_strlcpy(slot->key, hash, sizeof slot->key);
    return 0;
}

void slot_close(struct slot *slot)
{
    if (slot->lock_fd >= 0)
        unlinkat(slot->directory_fd, name_of(slot, ".lock").text, 0);
    close_fd(&slot->lock_fd);
    close_fd(&slot->directory_fd);
}

int slot_lock(struct slot *slot, struct error *error)
{
    for (;;) {
        AUTO_CLOSE int fd = openat(slot->directory_fd, name_of(slot, ".lock").text,
                                   O_RDWR | O_CREAT | O_CLOEXEC, 0600);
        struct stat status;
        if (fd >= 0 && fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}) < 0)
            return fail(error, -EBUSY, "another bassd is using this mount point");
        if (fd < 0 || fstat(fd, &status) < 0)
            return fail_errno(error, "cannot make a lock in %s", run_directory());
        /* The last holder unlinks the file before it lets go. */
        if (status.st_nlink > 0) {
            slot->lock_fd = take_fd(&fd);
            return 0;
        }
    }
}

bool slot_is_locked(const struct slot *slot)
{
    AUTO_CLOSE int fd =
        openat(slot->directory_fd, name_of(slot, ".lock").text, O_RDONLY | O_CLOEXEC);
    struct flock lock = {.l_type = F_WRLCK};
    return fd >= 0 && fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

void slot_offer(const struct slot *slot, struct parcel *offer)
{
    parcel_put_fd(offer, "slot.directory", slot->directory_fd);
    parcel_put_fd(offer, "slot.lock", slot->lock_fd);
    parcel_put_text(offer, "slot.key", slot->key);
}

struct slot slot_inherit(struct parcel *offer)
{
    struct slot slot = {.directory_fd = parcel_take_fd(offer, "slot.directory"),
                        .lock_fd = parcel_take_fd(offer, "slot.lock")};
    g_strlcpy(slot.key, parcel_text(offer, "slot.key"), sizeof slot.key);
    return slot;
}

void slot_clear(const struct slot *slot)
{
    unlinkat(slot->directory_fd, name_of(slot, ".sock").text, 0);
    unlinkat(slot->directory_fd, name_of(slot, RECORD_SUFFIX).text, 0);
}

struct sockaddr_un slot_address(const struct slot *slot)
{
    /* Through the descriptor, because the directory's path need not fit in an address. */
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/%s.sock",
             slot->directory_fd, slot->key);
    return address;
}

#define RECORD_TEXTS(X) X(mountpoint) X(source) X(fs_type) X(overlay_directories)
#define RECORD_NUMBERS(X)   \
    X(main.pid)             \
    X(main.start_ticks)     \
    X(main.pid_namespace)   \
    X(volume.pid)           \
    X(volume.start_ticks)   \
    X(volume.pid_namespace) \
    X(loop.number)          \
    X(loop.sequence)        \
    X(source_device)        \
    X(usual_request_kib)    \
    X(frozen)

/* Process and device numbers from before a restart would name somebody else's now. */
static char *boot_id(void)
{
    char *text = NULL;
    g_file_get_contents("/proc/sys/kernel/random/boot_id", &text, NULL, NULL);
    return text ? g_strchomp(text) : g_strdup("");
}

static bool read_record(int directory_fd, const char *name, struct record *record)
{
    AUTO_CLOSE int fd = openat(directory_fd, name, O_RDONLY | O_CLOEXEC);
    g_autoptr(json_object) object = fd < 0 ? NULL : json_object_from_fd(fd);
    g_autofree char *boot = boot_id();
    if (!*json_get_text(object, "mountpoint") || strcmp(json_get_text(object, "boot"), boot) != 0)
        return false;
#define X(field) g_strlcpy(record->field, json_get_text(object, #field), sizeof record->field);
    RECORD_TEXTS(X)
#undef X
#define X(field) record->field = json_get_number(object, #field);
    RECORD_NUMBERS(X)
#undef X
    return true;
}

bool slot_read(const struct slot *slot, struct record *record)
{
    return read_record(slot->directory_fd, name_of(slot, RECORD_SUFFIX).text, record);
}

int slot_write(const struct slot *slot, const struct record *record, struct error *error)
{
    g_autoptr(json_object) object = json_object_new_object();
    g_autofree char *boot = boot_id();
    json_object_object_add(object, "boot", json_object_new_string(boot));
#define X(field) json_object_object_add(object, #field, json_object_new_string(record->field));
    RECORD_TEXTS(X)
#undef X
#define X(field) json_object_object_add(object, #field, json_object_new_uint64(record->field));
    RECORD_NUMBERS(X)
#undef X

    int directory = slot->directory_fd;
    struct name draft = name_of(slot, ".new");
    AUTO_CLOSE int fd =
        openat(directory, draft.text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0 || dprintf(fd, "%s\n", json_line(object)) < 0 ||
        renameat(directory, draft.text, directory, name_of(slot, RECORD_SUFFIX).text) < 0)
        return fail_errno(error, "cannot write to %s", run_directory());
    return 0;
}

static int by_mountpoint(const void *a, const void *b)
{
    const struct record *const *first = a, *const *second = b;
    return strcmp((*first)->mountpoint, (*second)->mountpoint);
}

int registry_list(GPtrArray **records, struct error *error)
{
    AUTO_CLOSE int fd = open_run_directory(error);
    if (fd < 0)
        return fd;
    *records = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GDir) directory = g_dir_open(run_directory(), 0, NULL);
    for (const char *name; directory && (name = g_dir_read_name(directory));) {
        struct record record;
        if (g_str_has_suffix(name, RECORD_SUFFIX) && read_record(fd, name, &record))
            g_ptr_array_add(*records, g_memdup2(&record, sizeof record));
    }
    g_ptr_array_sort(*records, by_mountpoint);
    return 0;
}
