#include "fuse/overlay/callers.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/util.h"

#define NOT_GIVEN ((uid_t)-1)

/* The line has the real, effective, saved and file system ID. */
static bool parse_fs_id(const char *status, const char *label, unsigned *id)
{
    char *next = strstr(status, label);
    if (!next)
        return false;
    next += strlen(label);
    for (int field = 0; field < 4; field++)
        *id = g_ascii_strtoull(next, &next, 10);
    return *next == '\n';
}

/* Except for asynchronous I/O, the thread is waiting for our answer and cannot change. */
static struct identity identity_of_thread(pid_t thread)
{
    char path[32], status[512] = "";
    snprintf(path, sizeof path, "/proc/%d/status", thread);
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct identity identity;
    bool found = fd >= 0 && read(fd, status, sizeof status - 1) > 0 &&
                 parse_fs_id(status, "\nUid:", &identity.uid) &&
                 parse_fs_id(status, "\nGid:", &identity.gid);
    return found ? identity : IDENTITY_NOBODY;
}

struct identity caller_of(fuse_req_t request)
{
    const struct fuse_ctx *context = fuse_req_ctx(request);
    return overlay_of(request)->config.options->idmap
               ? identity_of_thread(context->pid)
               : (struct identity){context->uid, context->gid};
}

struct identity creator_of(fuse_req_t request)
{
    const struct fuse_ctx *context = fuse_req_ctx(request);
    return context->uid == NOT_GIVEN ? caller_of(request)
                                     : (struct identity){context->uid, context->gid};
}

bool callers_are_in_proc(void)
{
    g_autofree char *shown = g_file_read_link("/proc/self", NULL);
    return shown && g_ascii_strtoll(shown, NULL, 10) == getpid();
}

/* A thread lets go of its program before its files. */
bool thread_is_exiting(pid_t thread)
{
    char path[32], first;
    snprintf(path, sizeof path, "/proc/%d/exe", thread);
    return readlink(path, &first, sizeof first) < 0 && errno == ENOENT;
}
