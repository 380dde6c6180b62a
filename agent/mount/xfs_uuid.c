#include "agent/mount/xfs_uuid.h"

#include <fcntl.h>
#include <glib.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/util.h"

static char *note_name(const char *uuid)
{
    return g_strconcat(uuid, ".xfs", NULL);
}

bool xfs_uuid_is_ours(int run_directory_fd, const char *uuid)
{
    g_autofree char *name = note_name(uuid);
    AUTO_CLOSE int fd = openat(run_directory_fd, name, O_RDONLY | O_CLOEXEC);
    char text[64] = "", *rest;
    if (fd < 0 || read(fd, text, sizeof text - 1) <= 0)
        return false;
    struct loop_id id = {.number = strtoul(text, &rest, 10)};
    id.sequence = strtoull(rest, NULL, 10);

    struct loop loop;
    if (!loop_reopen(id, &loop))
        return false;
    bool busy = loop_is_busy(&loop);
    close_fd(&loop.fd);
    return busy;
}

void xfs_uuid_note(int run_directory_fd, const char *uuid, struct loop_id loop)
{
    g_autofree char *name = note_name(uuid);
    AUTO_CLOSE int fd =
        openat(run_directory_fd, name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd >= 0)
        dprintf(fd, "%u %" PRIu64 "\n", loop.number, loop.sequence);
}

void xfs_uuid_forget(int run_directory_fd, const char *uuid)
{
    g_autofree char *name = note_name(uuid);
    if (!xfs_uuid_is_ours(run_directory_fd, uuid))
        unlinkat(run_directory_fd, name, 0);
}
