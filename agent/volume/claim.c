#include "agent/volume/claim.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/wire.h"

/* Each is a byte of the file, locked until the process ends and until it starts to end. */
enum {
    LOCK_ALIVE,
    LOCK_SERVING
};

#define NOTICE_US (500 * US_PER_MS) /* for a volume to notice that its overlay is gone */
#define ENDING_US (10 * US_PER_SECOND)
#define POLL_US (10 * US_PER_MS)

static const char *state_directory(void)
{
    return secure_getenv("BASS_STATE_DIR") ?: "/var/lib/bass";
}

static char *claim_path(const struct source *source)
{
    return g_strdup_printf("%s/%016" PRIx64 ".claim", state_directory(),
                           wire_hash(source->text, strlen(source->text)));
}

static int set_lock(int fd, off_t byte, short type)
{
    struct flock lock = {.l_type = type, .l_start = byte, .l_len = 1};
    return fcntl(fd, F_OFD_SETLK, &lock);
}

static bool lock_within(int fd, off_t byte, uint64_t limit_us)
{
    uint64_t deadline_us = now_us() + limit_us;
    while (set_lock(fd, byte, F_WRLCK) < 0) {
        if (now_us() >= deadline_us)
            return false;
        g_usleep(POLL_US);
    }
    return true;
}

static uint64_t read_key(int fd)
{
    char text[17] = "";
    return pread_all(fd, text, sizeof text - 1, 0) < 0 ? 0 : strtoull(text, NULL, 16);
}

static int write_key(int fd, uint64_t key, const struct source *source)
{
    g_autofree char *line = g_strdup_printf("%016" PRIx64 " %s\n", key, source->text);
    int result = pwrite_all(fd, line, strlen(line), 0);
    if (result < 0)
        return result;
    AUTO_CLOSE int directory = open(state_directory(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return directory < 0 || fsync(fd) < 0 || fsync(directory) < 0 ? -errno : 0;
}

int claim_take(const struct source *source, struct claim *claim, struct error *error)
{
    if (g_mkdir_with_parents(state_directory(), 0700) < 0)
        return fail_errno(error, "cannot create %s", state_directory());
    g_autofree char *path = claim_path(source);
    AUTO_CLOSE int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (fd < 0)
        return fail_errno(error, "cannot open %s", path);

    if (!lock_within(fd, LOCK_SERVING, NOTICE_US))
        return fail(error, -EBUSY, "%s is already in use on this host; unmount it first",
                    source->text);
    if (!lock_within(fd, LOCK_ALIVE, ENDING_US))
        return fail(error, -EBUSY,
                    "%s is still in use by an earlier mount that is ending; try again",
                    source->text);

    uint64_t key = read_key(fd);
    bool inherited = key != 0;
    if (!inherited) {
        key = random_id();
        int result = write_key(fd, key, source);
        if (result < 0)
            return fail(error, result, "cannot write %s: %s", path, strerror(-result));
    }
    *claim = (struct claim){take_fd(&fd), key, inherited};
    return 0;
}

uint64_t claim_peek_key(const struct source *source)
{
    g_autofree char *path = claim_path(source);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    return read_key(fd);
}

void claim_announce_end(const struct claim *claim)
{
    set_lock(claim->fd, LOCK_SERVING, F_UNLCK);
}

/* A key that stayed would be copied with the machine's image, and clones would share it. */
void claim_forget_key(const struct claim *claim)
{
    if (ftruncate(claim->fd, 0) == 0)
        fsync(claim->fd);
}
