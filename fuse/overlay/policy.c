#include "fuse/overlay/policy.h"

#include <fnmatch.h>
#include <string.h>

#include "agent/files/lower.h"

/* A stray request or two must not overrule an impression. */
#define DECISIVE_GAIN_US 200

#define FETCH_BYTES_PER_US 1000 /* a fast link */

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

/* Absorbing costs a request for each write, and pays only where that would wait for a read. */
struct impression policy_look(struct node *node, int flags, uint64_t size)
{
    if ((flags & O_ACCMODE) == O_RDONLY)
        return (struct impression){OPENING_READER, "opened read-only"};
    if (size == 0)
        return (struct impression){OPENING_WARM_WRITER, "new or empty"};
    if (flags & O_APPEND && lower_is_cached(node->fd, size - 1, 1))
        return (struct impression){OPENING_WARM_WRITER, "opened to append, with its end cached"};
    if (lower_is_cached(node->fd, 0, size))
        return (struct impression){OPENING_WARM_WRITER, "wholly cached"};
    return (struct impression){OPENING_COLD_WRITER, "cold when opened for writing"};
}

static int64_t refetch_us_of(struct node *node)
{
    return (int64_t)(absorber_bytes_only_above(node->absorber) / FETCH_BYTES_PER_US);
}

bool policy_pays_to_drop_cache(struct node *node, uint64_t writes)
{
    return (int64_t)writes * POLICY_REQUEST_US >= refetch_us_of(node);
}

struct verdict policy_judge(const struct policy *policy, struct node *node, int flags,
                            struct impression impression, int32_t gain_us)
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

    /* Passthrough would have to fetch those pages again. */
    int64_t refetch_us = refetch_us_of(node);
    if (refetch_us > 0 && gain_us > -refetch_us)
        return (struct verdict){true, "cached only above the overlay"};

    bool is_cold = impression.opening == OPENING_COLD_WRITER;
    if (is_cold && gain_us < -DECISIVE_GAIN_US)
        return (struct verdict){false, "absorbing it or its siblings did not pay"};
    if (!is_cold && gain_us > DECISIVE_GAIN_US)
        return (struct verdict){true, "writes to it or its siblings have waited"};
    return (struct verdict){is_cold, impression.reason};
}

char *policy_glob_for(const char *path)
{
    GString *glob = g_string_new("/");
    for (const char *at = path; *at; at++) {
        /* The rest would end the glob or the option, or might not survive being typed. */
        bool is_plain = g_ascii_isalnum(*at) || strchr("/._-+@", *at);
        if (is_plain || glob->str[glob->len - 1] != '*')
            g_string_append_c(glob, is_plain ? *at : '*');
    }
    return g_string_free(glob, false);
}
