#include "fuse/overlay/policy.h"

#include <fnmatch.h>
#include <string.h>

#include "agent/files/lower.h"

/* A glob without a slash is for the name. Any other is for the path, from either root. */
static bool glob_matches(const char *glob, const char *mountpoint, const char *path)
{
    if (!strchr(glob, '/')) {
        const char *slash = strrchr(path, '/');
        return fnmatch(glob, slash ? slash + 1 : path, 0) == 0;
    }
    g_autofree char *absolute = g_build_filename(mountpoint, path, NULL);
    return fnmatch(glob + (*glob == '/'), path, 0) == 0 || fnmatch(glob, absolute, 0) == 0;
}

static bool is_named(const struct overlay *overlay, struct node *node)
{
    g_autofree char *path = node_path(node);
    for (char **glob = overlay->globs; *glob; glob++)
        if (glob_matches(*glob, overlay->config.options->mountpoint, path))
            return true;
    return false;
}

struct verdict policy_judge(const struct overlay *overlay, struct node *node, int flags,
                            uint64_t size)
{
    const struct options *options = overlay->config.options;
    if (options->absorb == ABSORB_NEVER)
        return (struct verdict){false, "absorb=never"};
    if (options->read_only)
        return (struct verdict){false, "the mount is read-only"};
    if (flags & O_DIRECT)
        return (struct verdict){false, "opened with O_DIRECT"};
    if (options->absorb == ABSORB_ALWAYS)
        return (struct verdict){true, "absorb=always"};
    if (options->absorb == ABSORB_GLOBS && is_named(overlay, node))
        return (struct verdict){true, "named by absorb="};

    if ((flags & O_ACCMODE) == O_RDONLY)
        return (struct verdict){false, "opened read-only"};
    if (size == 0)
        return (struct verdict){false, "new or empty"};
    if (flags & O_APPEND && lower_is_cached(node->fd, size - 1, 1))
        return (struct verdict){false, "opened to append, with its end cached"};
    if (lower_is_cached(node->fd, 0, size))
        return (struct verdict){false, "wholly cached"};
    return (struct verdict){true, "cold when opened for writing"};
}
