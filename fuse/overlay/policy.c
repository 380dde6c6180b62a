#include "fuse/overlay/policy.h"

#include <fnmatch.h>
#include <string.h>

#include "agent/files/lower.h"

struct policy {
    const struct options *options;
    char **globs;
};

struct policy *policy_new(const struct options *options)
{
    struct policy *policy = g_new(struct policy, 1);
    *policy = (struct policy){options, g_strsplit(options->absorb_globs, ":", -1)};
    return policy;
}

void policy_free(struct policy *policy)
{
    g_strfreev(policy->globs);
    g_free(policy);
}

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

static bool is_named(const struct policy *policy, struct node *node)
{
    g_autofree char *path = node_path(node);
    for (char **glob = policy->globs; *glob; glob++)
        if (glob_matches(*glob, policy->options->mountpoint, path))
            return true;
    return false;
}

struct verdict policy_judge(const struct policy *policy, struct node *node, int flags,
                            uint64_t size)
{
    const struct options *options = policy->options;
    if (options->absorb == ABSORB_NEVER)
        return (struct verdict){false, "absorb=never"};
    if (options->read_only)
        return (struct verdict){false, "the mount is read-only"};
    if (flags & O_DIRECT)
        return (struct verdict){false, "opened with O_DIRECT"};
    if (options->absorb == ABSORB_ALWAYS)
        return (struct verdict){true, "absorb=always"};
    if (options->absorb == ABSORB_GLOBS && is_named(policy, node))
        return (struct verdict){true, "named by absorb="};

    /* Absorbing costs a request for each write, and pays only where that would wait for a read. */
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
