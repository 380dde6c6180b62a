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

#define KEY_TEXT_SIZE 17 /* hexadecimal, and a space */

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

static struct claim read_claim(int fd)
{
    struct claim claim = {.fd = fd, .key = random_id()};
    char text[2 * KEY_TEXT_SIZE + 1] = "";
    if (pread_all(fd, text, sizeof text - 1, 0) == 0)
        for (size_t i = 0; i < G_N_ELEMENTS(claim.inherited); i++)
            claim.inherited[i] = strtoull(text + i * KEY_TEXT_SIZE, NULL, 16);
    return claim;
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

    *claim = read_claim(take_fd(&fd));
    return 0;
}

struct claim claim_peek(const struct source *source)
{
    g_autofree char *path = claim_path(source);
    struct claim claim = read_claim(open(path, O_RDONLY | O_CLOEXEC));
    close_fd(&claim.fd);
    return claim;
}

bool claim_inherits(const struct claim *claim, uint64_t key)
{
    return key != 0 && (key == claim->inherited[0] || key == claim->inherited[1]);
}

int claim_record(const struct claim *claim, const struct source *source, uint64_t holder,
                 struct error *error)
{
    g_autofree char *line =
        g_strdup_printf("%016" PRIx64 " %016" PRIx64 " %s\n", claim->key,
                        claim_inherits(claim, holder) ? holder : 0, source->text);
    AUTO_CLOSE int directory = open(state_directory(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int result = directory < 0 ? -errno : pwrite_all(claim->fd, line, strlen(line), 0);
    if (result == 0 && (fsync(claim->fd) < 0 || fsync(directory) < 0))
        result = -errno;
    if (result < 0)
        return fail(error, result, "cannot keep the reservation key in %s: %s", state_directory(),
                    strerror(-result));
    return 0;
}

void claim_announce_end(const struct claim *claim)
{
    set_lock(claim->fd, LOCK_SERVING, F_UNLCK);
}

void claim_forget_key(const struct claim *claim)
{
    if (ftruncate(claim->fd, 0) == 0)
        fsync(claim->fd);
}
