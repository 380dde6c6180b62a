#include "agent/config/keys.h"

#include <errno.h>
#include <glib.h>
#include <string.h>

#include "agent/config/directories.h"
#include "agent/config/source.h"
#include "agent/config/values.h"
#include "agent/mount/fs_options.h"
#include "common/util.h"

#define MEMORY_LEAST (8 * MIB)
#define CACHE_SIZE_LEAST MIB
#define DURATION_LEAST_US US_PER_MS
#define PARTITION_MOST 256

void options_init(struct options *options)
{
    *options = (struct options){
        .mailbox = MAILBOX_AUTO,
        .absorb = ABSORB_AUTO,
        .overlay = true,
        .barriers = true,
        .prefetch = true,
        .bpf = true,
        .diff = true,
        .compress = true,
        .dedup = true,
        .cache = true,
        .memory_bytes = 256 * MIB,
        .max_age_us = 5 * US_PER_SECOND,
        .timeout_us = 120 * US_PER_SECOND,
    };
}

static bool is_word(const char *value, const char *word)
{
    return g_ascii_strcasecmp(value, word) == 0;
}

static bool copy_text(char *field, size_t size, const char *value)
{
    return strlen(value) < size && g_strlcpy(field, value, size) > 0;
}

static bool set_mountpoint(struct options *options, const char *value)
{
    return copy_text(options->mountpoint, sizeof options->mountpoint, value);
}

static bool set_device(struct options *options, const char *value)
{
    const char *name = g_str_has_prefix(value, "/dev/bass/") ? value + strlen("/dev/bass/") : value;
    return is_plain_name(name) &&
           copy_text(options->device_name, sizeof options->device_name, name);
}

static bool set_mailbox(struct options *options, const char *value)
{
    uint64_t lun;
    bool on = true;
    if (parse_number(value, 0, LUN_MAX, &lun))
        options->mailbox = (int)lun;
    else if (is_word(value, "auto") || parse_switch(value, &on))
        options->mailbox = on ? MAILBOX_AUTO : MAILBOX_OFF;
    else
        return false;
    return true;
}

static bool set_globs(struct options *options, const char *value)
{
    /* A bare word is far more often a mistyped policy than the name of a file. */
    if (!strpbrk(value, "*?[/.:"))
        return false;
    g_auto(GStrv) globs = g_strsplit(value, ":", -1);
    for (char **glob = globs; *glob; glob++)
        if (!*g_strstrip(*glob) || strstr(*glob, ", ") || strstr(*glob, ",*"))
            return false;
    g_autofree char *joined = g_strjoinv(":", globs);
    if (!copy_text(options->absorb_globs, sizeof options->absorb_globs, joined))
        return false;
    options->absorb = ABSORB_GLOBS;
    return true;
}

static bool set_absorb(struct options *options, const char *value)
{
    if (is_word(value, "auto"))
        options->absorb = ABSORB_AUTO;
    else if (is_word(value, "always"))
        options->absorb = ABSORB_ALWAYS;
    else if (is_word(value, "never"))
        options->absorb = ABSORB_NEVER;
    else
        return set_globs(options, value);
    options->absorb_globs[0] = '\0';
    return true;
}

static bool set_memory(struct options *options, const char *value)
{
    uint64_t bytes;
    if (!parse_size(value, &bytes) || bytes < MEMORY_LEAST || bytes > MEMORY_MOST)
        return false;
    options->memory_bytes = bytes;
    return true;
}

static bool set_cache(struct options *options, const char *value)
{
    if (parse_switch(value, &options->cache)) {
        /* So that -o cache=off overrides a file that has both a directory and its size. */
        if (*options->cache_directory)
            options->cache_size_bytes = 0;
        options->cache_directory[0] = '\0';
        return true;
    }
    /* A size is far more often meant for cache-size than the name of a directory. */
    uint64_t bytes;
    if (parse_size(value, &bytes) ||
        !copy_text(options->cache_directory, sizeof options->cache_directory, value))
        return false;
    options->cache = true;
    return true;
}

static bool set_cache_size(struct options *options, const char *value)
{
    uint64_t bytes;
    if (!parse_size(value, &bytes) || bytes < CACHE_SIZE_LEAST)
        return false;
    options->cache_size_bytes = bytes;
    return true;
}

static bool set_duration(uint64_t *field, const char *value)
{
    uint64_t duration_us;
    if (!parse_duration_us(value, &duration_us) || duration_us < DURATION_LEAST_US)
        return false;
    *field = duration_us;
    return true;
}

static bool set_max_age(struct options *options, const char *value)
{
    return set_duration(&options->max_age_us, value);
}

static bool set_timeout(struct options *options, const char *value)
{
    if (!is_word(value, "infinity") && !is_word(value, "infinite"))
        return set_duration(&options->timeout_us, value);
    options->timeout_us = TIMEOUT_INFINITE;
    return true;
}

static bool set_credentials(struct options *options, const char *value)
{
    return copy_text(options->credentials_path, sizeof options->credentials_path, value);
}

static bool set_initiator_name(struct options *options, const char *value)
{
    return iscsi_name_is_valid(value) &&
           copy_text(options->initiator_name, sizeof options->initiator_name, value);
}

static bool set_ceph_conf(struct options *options, const char *value)
{
    return copy_text(options->ceph_conf, sizeof options->ceph_conf, value);
}

static bool set_ceph_user(struct options *options, const char *value)
{
    const char *name = g_str_has_prefix(value, "client.") ? value + strlen("client.") : value;
    return copy_text(options->ceph_user, sizeof options->ceph_user, name);
}

static bool set_partition(struct options *options, const char *value)
{
    uint64_t number;
    if (!parse_number(value, 1, PARTITION_MOST, &number))
        return false;
    options->partition = (unsigned)number;
    return true;
}

static bool set_uuid(struct options *options, const char *value)
{
    g_autofree char *lower = g_ascii_strdown(value, -1);
    return g_uuid_string_is_valid(lower) && copy_text(options->uuid, sizeof options->uuid, lower);
}

static bool set_log_level(struct options *options, const char *value)
{
    if (!is_word(value, "info") && !is_word(value, "debug"))
        return false;
    options->log_level = is_word(value, "debug") ? LOG_LEVEL_DEBUG : LOG_LEVEL_INFO;
    return true;
}

static bool add_fs_options(struct options *options, const char *value)
{
    g_autofree char *all =
        g_strconcat(options->fs_options, *options->fs_options ? "," : "", value, NULL);
    return copy_text(options->fs_options, sizeof options->fs_options, all);
}

static bool add_portal(struct options *options, const char *value)
{
    if (is_word(value, "none")) {
        memset(options->portals, 0, sizeof options->portals);
        options->portal_count = 0;
        return true;
    }
    char portal[PORTAL_SIZE] = "";
    struct error ignored;
    if (source_parse_portal(value, portal, &ignored) < 0)
        return false;
    for (unsigned i = 0; i < options->portal_count; i++)
        if (strcmp(options->portals[i], portal) == 0)
            return true;
    if (options->portal_count == PATHS_MOST)
        return false;
    memcpy(options->portals[options->portal_count++], portal, sizeof portal);
    return true;
}

static const struct key {
    const char *name;
    const char *expected;
    bool (*set)(struct options *options, const char *value);
    size_t switch_offset; /* of a bool in struct options, which the bare name turns on */
} keys[] = {
#define SWITCH(name, field)                                      \
    {                                                            \
        name, "on or off", NULL, offsetof(struct options, field) \
    }
    {"source", SOURCE_FORMS, NULL, 0},
    {"mountpoint", "a directory", set_mountpoint, 0},
    {"device", "the NAME of /dev/bass/NAME: " PLAIN_NAME_RULE, set_device, 0},
    {"portal", "HOST[:PORT], [IPV6-ADDRESS][:PORT] or none, once for each of at most 8 portals",
     add_portal, 0},
    {"mailbox", "auto, off or a LUN number", set_mailbox, 0},
    {"absorb", "auto, always, never, or globs with colons between them such as *.wsp:mail/*",
     set_absorb, 0},
    {"memory", "a size from 8M to 1T, such as 256M", set_memory, 0},
    {"cache", "on, off or a directory, whose size goes in cache-size", set_cache,
     offsetof(struct options, cache)},
    {"cache-size", "a size of 1M or more, such as 20G", set_cache_size, 0},
    {"max-age", "a time above zero, such as 5 or 0.5 (seconds)", set_max_age, 0},
    {"timeout", "a time above zero, such as 120 (seconds), or infinity", set_timeout, 0},
    {"credentials", "a file", set_credentials, 0},
    {"initiator-name", "a name such as iqn.2016-10.com.example:host", set_initiator_name, 0},
    {"ceph-conf", "a file such as /etc/ceph/ceph.conf", set_ceph_conf, 0},
    {"ceph-user", "the NAME of client.NAME", set_ceph_user, 0},
    {"partition", "a number from 1 to 256", set_partition, 0},
    {"uuid", "a file system's UUID, as blkid prints it", set_uuid, 0},
    {"fs-options", "mount options such as noatime,discard, 1023 bytes at most", add_fs_options, 0},
    {"log-level", "info or debug", set_log_level, 0},
    {"overlay", "on, off or directories", NULL, offsetof(struct options, overlay)},
    SWITCH("idmap", idmap),
    SWITCH("barriers", barriers),
    SWITCH("prefetch", prefetch),
    SWITCH("bpf", bpf),
    SWITCH("diff", diff),
    SWITCH("compress", compress),
    SWITCH("dedup", dedup),
    SWITCH("ro", read_only),
    SWITCH("takeover", takeover),
#undef SWITCH
};

static const struct key *find_key(const char *name)
{
    for (size_t i = 0; i < G_N_ELEMENTS(keys); i++)
        if (strcmp(name, keys[i].name) == 0)
            return &keys[i];
    return NULL;
}

/* Whether the two differ by one wrong, missing or extra letter, or one swapped pair. */
static bool is_near(const char *a, const char *b)
{
    while (*a && *a == *b)
        a++, b++;
    if (!*a || !*b)
        return strlen(a) + strlen(b) <= 1;
    return strcmp(a + 1, b + 1) == 0 || strcmp(a + 1, b) == 0 || strcmp(a, b + 1) == 0 ||
           (a[0] == b[1] && a[1] == b[0] && strcmp(a + 2, b + 2) == 0);
}

static bool is_secret(const char *key)
{
    return strstr(key, "password") || strstr(key, "secret") || strstr(key, "username");
}

static int refuse_ceph_key(struct error *error)
{
    return fail(error, -EINVAL,
                "a Ceph key is no option: put it in a keyring, name that in a ceph.conf, and give "
                "ceph-conf=FILE and ceph-user=NAME");
}

static int refuse_key(const char *key, struct error *error)
{
    if (g_regex_match_simple("^(ceph-)?key(ring|file)?$", key, 0, 0))
        return refuse_ceph_key(error);
    if (is_secret(key))
        return fail(error, -EINVAL,
                    "CHAP names and secrets are not options: put them in a file and name it with "
                    "credentials=FILE");
    if (fs_option_is_known(key))
        return fail(error, -EINVAL, "'%s' is the file system's option: put it in fs-options", key);
    for (size_t i = 0; i < G_N_ELEMENTS(keys); i++)
        if (is_near(key, keys[i].name))
            return fail(error, -EINVAL, "unknown option '%s': did you mean '%s'?", key,
                        keys[i].name);
    return fail(error, -EINVAL, "unknown option '%.64s': 'bassctl help mount' lists the options",
                key);
}

char *option_key_normalize(const char *key)
{
    return g_strdelimit(g_strstrip(g_ascii_strdown(key, -1)), "_ ", '-');
}

bool option_key_is_known(const char *key)
{
    return find_key(key) || is_secret(key);
}

bool option_key_adds_up(const char *key)
{
    return strcmp(key, "fs-options") == 0 || strcmp(key, "portal") == 0;
}

int options_set(struct options *options, const char *key, const char *value, struct error *error)
{
    const struct key *known = find_key(key);
    if (!known)
        return refuse_key(key, error);
    if (!value && known->switch_offset)
        value = "on";
    if (!value || !*value)
        return fail(error, -EINVAL, "%s needs a value: %s", key, known->expected);
    if (!known->set && !known->switch_offset)
        return source_parse(value, &options->source, error);
    /* A pasted URL may have a secret in it, which the message below would repeat. */
    if (strcmp(key, "portal") == 0 && strpbrk(value, "/@"))
        return fail(error, -EINVAL, "portal takes only HOST[:PORT]: the source names the LUN");
    if (g_str_has_prefix(key, "ceph-") && g_str_has_suffix(value, "=="))
        return refuse_ceph_key(error);
    if (strcmp(key, "overlay") == 0)
        return overlay_option_set(options, value, error);

    if (known->set ? known->set(options, value)
                   : parse_switch(value, (bool *)((char *)options + known->switch_offset)))
        return 0;
    return fail(error, -EINVAL, "bad value '%.80s' for %s: expected %s", value, key,
                known->expected);
}
