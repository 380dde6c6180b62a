#include "agent/mount/device_name.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/util.h"

/* Without links, as the paths that are compared with it. The directory itself may not exist yet. */
static void *find_directory(void *unused)
{
    (void)unused;
    const char *given = getenv("BASS_DEVICE_DIR");
    g_autofree char *path = g_canonicalize_filename(given && *given ? given : "/dev/bass", NULL);
    g_autofree char *parent = g_path_get_dirname(path);
    g_autofree char *real_parent = realpath(parent, NULL);
    return realpath(path, NULL) ?: g_build_filename(real_parent ?: parent, basename(path), NULL);
}

const char *device_directory(void)
{
    static GOnce once = G_ONCE_INIT;
    return g_once(&once, find_directory, NULL);
}

bool device_name_is_path(const char *path)
{
    const char *directory = device_directory();
    size_t length = strlen(directory);
    return strncmp(path, directory, length) == 0 && strrchr(path, '/') == path + length;
}

char *device_name_find(const char *loop_path)
{
    g_autoptr(GDir) names = g_dir_open(device_directory(), 0, NULL);
    for (const char *name; names && (name = g_dir_read_name(names));) {
        g_autofree char *path = g_build_filename(device_directory(), name, NULL);
        g_autofree char *link = g_file_read_link(path, NULL);
        /* udev writes them as ../loopN. */
        g_autofree char *target = link ? g_canonicalize_filename(link, device_directory()) : NULL;
        if (g_strcmp0(target, loop_path) == 0)
            return g_steal_pointer(&path);
    }
    return NULL;
}

/* packaging/udev.rules imports it. No other attachment ever has this sequence number. */
static char *udev_file_of(struct loop_id id)
{
    return g_strdup_printf("disk-%" PRIu64 ".udev", id.sequence);
}

int device_name_publish(const char *path, const struct loop *loop, int run_fd, struct error *error)
{
    if (g_file_test(path, G_FILE_TEST_IS_SYMLINK))
        unlink(path);
    if (g_mkdir_with_parents(device_directory(), 0755) < 0 || symlink(loop->path, path) < 0)
        return fail_errno(error, "cannot make the link %s", path);

    g_autofree char *file = udev_file_of(loop->id);
    AUTO_CLOSE int fd = openat(run_fd, file, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0 || dprintf(fd, "BASS_NAME=%s\n", strrchr(path, '/') + 1) < 0)
        return fail_errno(error, "cannot tell udev of %s", path);
    loop_announce(loop);
    return 0;
}

void device_name_withdraw(const char *path, struct loop_id id, int run_fd)
{
    g_autofree char *file = udev_file_of(id);
    unlinkat(run_fd, file, 0);
    if (g_file_test(path, G_FILE_TEST_IS_SYMLINK))
        unlink(path);

    /* A device that is freed announces that itself. */
    struct loop loop;
    if (!loop_reopen(id, &loop))
        return;
    if (loop_is_busy(&loop))
        loop_announce(&loop);
    close_fd(&loop.fd);
}

void device_name_drop_stale(const struct loop *loop)
{
    g_autofree char *path = device_name_find(loop->path);
    if (path)
        unlink(path);
}
