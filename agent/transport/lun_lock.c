#include "agent/transport/lun_lock.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/state_directory.h"
#include "common/util.h"

#define KEY_FILE_SUFFIX ".claim"

/* Each is a byte of a key's file, locked until the process ends and until it starts to end. */
enum {
    LOCK_ALIVE,
    LOCK_SERVING
};

#define KEY_TEXT_SIZE 17 /* hexadecimal, and a space */

#define NOTICE_US (500 * US_PER_MS) /* for a volume to notice that its overlay is gone */
#define ENDING_US (10 * US_PER_SECOND)
#define STARTING_US (5 * US_PER_SECOND) /* for another mount to reserve, or to end */
#define POLL_US (10 * US_PER_MS)

static int open_state_file(const char *name, const char *suffix, struct error *error)
{
    if (g_mkdir_with_parents(state_directory_path(), 0700) < 0)
        return fail_errno(error, "cannot create %s", state_directory());
    g_autofree char *path = state_file_path(name, suffix);
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    return fd < 0 ? fail_errno(error, "cannot open %s/%s", state_directory(), basename(path)) : fd;
}

static int set_lock(int fd, off_t byte, short type)
{
    struct flock lock = {.l_type = type, .l_start = byte, .l_len = 1};
    return fcntl(fd, F_OFD_SETLK, &lock);
}

static bool take_lock(int fd, off_t byte)
{
    return set_lock(fd, byte, F_WRLCK) == 0;
}

static bool is_unlocked(int fd, off_t byte)
{
    struct flock lock = {.l_type = F_WRLCK, .l_start = byte, .l_len = 1};
    return fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type == F_UNLCK;
}

typedef bool lock_step(int fd, off_t byte);

static bool succeeds_within(lock_step *step, int fd, off_t byte, uint64_t limit_us)
{
    uint64_t deadline_us = now_us() + limit_us;
    while (!step(fd, byte)) {
        if (now_us() >= deadline_us)
            return false;
        g_usleep(POLL_US);
    }
    return true;
}

static int outlast_mount(lock_step *step, int fd, const struct source *source, struct error *error)
{
    if (!succeeds_within(step, fd, LOCK_SERVING, NOTICE_US))
        return fail(error, -EBUSY,
                    "%s is already in use on this host; 'bassctl status' shows where",
                    source->text);
    if (!succeeds_within(step, fd, LOCK_ALIVE, ENDING_US))
        return fail(error, -EBUSY,
                    "%s is still in use by an earlier mount that is ending; try again",
                    source->text);
    return 0;
}

static void read_keys(int fd, struct lun_lock *lock)
{
    char text[2 * KEY_TEXT_SIZE + 1] = "";
    if (pread_all(fd, text, sizeof text - 1, 0) == 0)
        for (size_t i = 0; i < G_N_ELEMENTS(lock->inherited); i++)
            lock->inherited[i] = strtoull(text + i * KEY_TEXT_SIZE, NULL, 16);
}

struct lun_lock lun_lock_new(void)
{
    return (struct lun_lock){.fd = -1, .identity_fd = -1, .key = random_id()};
}

int lun_lock_take(const struct source *source, const char *name, struct lun_lock *lock,
                  struct error *error)
{
    AUTO_CLOSE int fd = open_state_file(name, KEY_FILE_SUFFIX, error);
    int result = fd < 0 ? fd : outlast_mount(take_lock, fd, source, error);
    if (result < 0)
        return result;
    lock->fd = take_fd(&fd);
    read_keys(lock->fd, lock);
    return 0;
}

int lun_lock_take_identity(struct lun_lock *lock, const struct source *source, uint64_t name_hash,
                           struct error *error)
{
    if (lock->identity_fd >= 0)
        return 0;
    /* Designators alone would not do: tgt gives every host's first LUN the same. */
    g_autofree char *target = g_ascii_strdown(source->target, -1);
    g_autofree char *identity =
        g_strdup_printf("%s %016" PRIx64, target, name_hash ?: (uint64_t)source->lun);
    AUTO_CLOSE int fd = open_state_file(identity, ".lock", error);
    if (fd < 0)
        return fd;
    if (!succeeds_within(take_lock, fd, 0, STARTING_US))
        return fail(error, -EBUSY,
                    "%s is already in use on this host under another URL, or has the target name "
                    "and serial of a LUN that is; 'bassctl status' shows where",
                    source->text);
    lock->identity_fd = take_fd(&fd);
    return 0;
}

void lun_lock_release_identity(const struct lun_lock *lock)
{
    set_lock(lock->identity_fd, 0, F_UNLCK);
}

/* Shared, so that look-alikes can be disconnected together. */
void lun_lock_retake_identity(const struct lun_lock *lock)
{
    set_lock(lock->identity_fd, 0, F_RDLCK);
}

/* A file that has the key, or -1. Of several, one whose mount lives. */
static int find_key(uint64_t key)
{
    int found = -1;
    g_autoptr(GDir) directory = g_dir_open(state_directory_path(), 0, NULL);
    for (const char *name; directory && (name = g_dir_read_name(directory));) {
        if (!g_str_has_suffix(name, KEY_FILE_SUFFIX))
            continue;
        g_autofree char *path = g_build_filename(state_directory_path(), name, NULL);
        AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW);
        struct lun_lock other = {0};
        read_keys(fd, &other);
        if (lun_lock_inherits(&other, key) && (found < 0 || is_unlocked(found, LOCK_ALIVE))) {
            close_fd(&found);
            found = take_fd(&fd);
        }
    }
    return found;
}

enum holder lun_lock_identify_holder(uint64_t key)
{
    if (key == 0)
        return HOLDER_NONE;
    AUTO_CLOSE int fd = find_key(key);
    return fd < 0                        ? HOLDER_OTHER_HOST
           : is_unlocked(fd, LOCK_ALIVE) ? HOLDER_DEAD_MOUNT
                                         : HOLDER_LIVE_MOUNT;
}

int lun_lock_meet_holder(struct lun_lock *lock, const struct source *source, uint64_t holder,
                         struct error *error)
{
    /* Our own file may have the key, or our own key be there from a try whose answer was lost. */
    bool is_ours = holder == lock->key || lun_lock_inherits(lock, holder);
    AUTO_CLOSE int fd = holder && !is_ours ? find_key(holder) : -1;
    if (fd < 0)
        return 0;
    int result = outlast_mount(is_unlocked, fd, source, error);
    if (result == 0)
        lock->inherited[1] = holder;
    return result;
}

bool lun_lock_inherits(const struct lun_lock *lock, uint64_t key)
{
    return key != 0 && (key == lock->inherited[0] || key == lock->inherited[1]);
}

int lun_lock_record(const struct lun_lock *lock, const struct source *source, uint64_t holder,
                    struct error *error)
{
    g_autofree char *line =
        g_strdup_printf("%016" PRIx64 " %016" PRIx64 " %s\n", lock->key,
                        lun_lock_inherits(lock, holder) ? holder : 0, source->text);
    AUTO_CLOSE int directory = open(state_directory_path(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int result = directory < 0 ? -errno : pwrite_all(lock->fd, line, strlen(line), 0);
    if (result == 0 && (fsync(lock->fd) < 0 || fsync(directory) < 0))
        result = -errno;
    if (result < 0)
        return fail(error, result, "cannot keep the reservation key in %s: %s", state_directory(),
                    strerror(-result));
    return 0;
}

void lun_lock_announce_end(const struct lun_lock *lock)
{
    set_lock(lock->fd, LOCK_SERVING, F_UNLCK);
}

void lun_lock_forget_key(const struct lun_lock *lock)
{
    if (ftruncate(lock->fd, 0) == 0)
        fsync(lock->fd);
}
