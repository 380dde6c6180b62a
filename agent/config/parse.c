#include "agent/config/parse.h"

#include <errno.h>
#include <glib.h>
#include <inttypes.h>
#include <string.h>
#include <sys/mount.h>

#include "agent/config/keys.h"
#include "agent/config/values.h"
#include "agent/config/words.h"
#include "agent/mount/fs_options.h"

static int apply_word(const char *word, bool *after_fs_options, struct options *options,
                      struct error *error)
{
    g_autofree char *name = NULL, *value = NULL;
    word_split(word, &name, &value);
    g_autofree char *key = option_key_normalize(name);

    if (strcmp(key, "source") == 0 || strcmp(key, "mountpoint") == 0)
        return fail(error, -EINVAL, "the %s is an argument, not an option", key);
    if (strcmp(key, "fs-options") == 0)
        *after_fs_options = true;
    if (strcmp(key, "rw") == 0 && !value)
        return options_set(options, "ro", "off", error);
    if (fs_option_is_for_fstab(word))
        return 0;
    if (!option_key_is_known(key) && (*after_fs_options || fs_option_is_known(word)))
        return options_set(options, "fs-options", word, error);
    return options_set(options, key, value, error);
}

/* Other tools print a portal as HOST:PORT,TAG, which in a list is two words. */
static bool is_portal_group_tag(const char *word, const char *previous)
{
    return g_ascii_strncasecmp(previous, "portal=", strlen("portal=")) == 0 &&
           parse_number(word, 0, UINT16_MAX, &(uint64_t){0});
}

int options_parse_list(const char *list, struct options *options, struct error *error)
{
    g_auto(GStrv) words = words_split(list);
    if (!words)
        return fail(error, -EINVAL, "a quote in the options is never closed");

    struct options parsed = *options;
    bool after_fs_options = false;
    for (char **word = words; *word; word++) {
        if (word > words && is_portal_group_tag(word[0], word[-1]))
            continue;
        int result = apply_word(*word, &after_fs_options, &parsed, error);
        if (result < 0)
            return result;
    }
    *options = parsed;
    return 0;
}

static const char *option_for_iscsi_only(const struct options *options)
{
    if (options->mailbox >= 0)
        return "mailbox=LUN";
    if (options->portal_count)
        return "portal";
    if (*options->credentials_path)
        return "credentials";
    return *options->initiator_name ? "initiator-name" : NULL;
}

static int validate_kind(const struct options *options, struct error *error)
{
    enum source_kind kind = options->source.kind;
    const char *misplaced = option_for_iscsi_only(options);
    if (misplaced && kind != SOURCE_ISCSI)
        return fail(error, -EINVAL, "%s applies to an iscsi:// source, not to %s", misplaced,
                    kind == SOURCE_RBD ? "an RBD image" : "a directory");
    if ((*options->ceph_conf || *options->ceph_user) && kind != SOURCE_RBD)
        return fail(error, -EINVAL, "%s applies only to an rbd:// source",
                    *options->ceph_conf ? "ceph-conf" : "ceph-user");
    return 0;
}

static const char *option_for_lun_only(const struct options *options)
{
    if (!options->overlay)
        return "overlay=off";
    if (*options->device_name)
        return "device";
    if (options->partition)
        return "partition";
    if (*options->uuid)
        return "uuid";
    if (*options->cache_directory)
        return "cache=DIR";
    if (options->cache_size_bytes)
        return "cache-size";
    return options->takeover ? "takeover" : NULL;
}

static int validate_directory(const struct options *options, const struct fs_options *fs,
                              struct error *error)
{
    if (options_have_scope(options))
        return fail(
            error, -EINVAL,
            "overlay=DIR applies to an iscsi:// or rbd:// source: to overlay only a part of a "
            "directory, give that part as both the source and the mount point");
    const char *misplaced = option_for_lun_only(options);
    if (misplaced)
        return fail(error, -EINVAL,
                    "%s applies to an iscsi:// or rbd:// source, not to a directory", misplaced);
    if (fs->words[0])
        return fail(error, -EINVAL,
                    "'%s' in fs-options cannot apply to a directory, whose file system is mounted "
                    "already: only flags such as nosuid, nodev, noexec and noatime can",
                    fs->words[0]);
    return 0;
}

static const char *option_for_mount_only(const struct options *options)
{
    if (options_have_scope(options))
        return "overlay=DIR";
    if (options->absorb != ABSORB_AUTO)
        return "absorb";
    if (options->idmap)
        return "idmap";
    return *options->fs_options ? "fs-options" : NULL;
}

static int validate_device(const struct options *options, struct error *error)
{
    if (*options->mountpoint)
        return fail(error, -EINVAL,
                    "give either a mountpoint or a device: a LUN is mounted or attached, not both");
    const char *misplaced = option_for_mount_only(options);
    if (misplaced)
        return fail(error, -EINVAL,
                    "%s applies to a mount, not to a device: give it where the file system on "
                    "the device is mounted",
                    misplaced);
    return 0;
}

static int validate_lun(const struct options *options, const struct fs_options *fs,
                        struct error *error)
{
    bool read_only = options->read_only || fs->attributes & MOUNT_ATTR_RDONLY;
    if (options->mailbox == options->source.lun)
        return fail(error, -EINVAL, "mailbox=%d names the data LUN: the mailbox is a second LUN",
                    options->mailbox);
    if (options_path_count(options) > PATHS_MOST)
        return fail(error, -EINVAL, "too many portals: give at most %d, with that of the source",
                    PATHS_MOST);
    if (!read_only && (fs_options_has(fs, "noload") || fs_options_has(fs, "norecovery")))
        return fail(error, -EINVAL, "skipping the journal's recovery is only safe with ro");
    if (options->cache_size_bytes && !*options->cache_directory)
        return fail(error, -EINVAL,
                    "cache-size is the size of a cache on a disk: name its directory with "
                    "cache=DIR, or raise memory for a larger cache in memory");
    return *options->device_name ? validate_device(options, error) : 0;
}

/* So that a list of all the target's portals can be pasted, whichever of them the source has. */
static void drop_portal_of_source(struct options *options)
{
    unsigned kept = 0;
    for (unsigned i = 0; i < options->portal_count; i++)
        if (strcmp(options->portals[i], options->source.portal) != 0)
            memmove(options->portals[kept++], options->portals[i], PORTAL_SIZE);
    memset(options->portals + kept, 0, (size_t)(PATHS_MOST - kept) * PORTAL_SIZE);
    options->portal_count = kept;
}

int options_validate(struct options *options, struct error *error)
{
    g_auto(FsOptions) fs = {0};
    int result =
        fs_options_parse(options->fs_options, 0, &fs, error) ?: validate_kind(options, error);
    if (result < 0)
        return result;
    drop_portal_of_source(options);
    if (options->source.kind == SOURCE_RBD) {
        options->mailbox = MAILBOX_OFF;
        options->read_only |= *options->source.image.snapshot;
    }
    result = options->source.kind == SOURCE_DIRECTORY ? validate_directory(options, &fs, error)
                                                      : validate_lun(options, &fs, error);
    if (result == 0 && fs.attributes & MOUNT_ATTR_RDONLY)
        options->read_only = true;
    return result;
}

/* The least that has room for the cache's index, or 0 if no value of `memory` has. */
static uint64_t memory_needed_mib(const struct options *options)
{
    struct options trial = *options;
    uint64_t too_little_mib = 0, enough_mib = MEMORY_MOST / MIB + 1;
    while (enough_mib - too_little_mib > 1) {
        uint64_t middle_mib = (too_little_mib + enough_mib) / 2;
        trial.memory_bytes = middle_mib * MIB;
        if (options_largest_cache_size(&trial) >= options->cache_size_bytes)
            enough_mib = middle_mib;
        else
            too_little_mib = middle_mib;
    }
    return enough_mib * MIB > MEMORY_MOST ? 0 : enough_mib;
}

int options_check_memory(const struct options *options, struct error *error)
{
    uint64_t largest_bytes = options_largest_cache_size(options);
    if (options->cache_size_bytes <= largest_bytes)
        return 0;
    uint64_t needed_mib = memory_needed_mib(options);
    if (!needed_mib)
        return fail(error, -EINVAL,
                    "cache-size is too large for its index to fit in any memory: with the present "
                    "one, the most is cache-size=%" PRIu64 "M",
                    largest_bytes / MIB);
    return fail(error, -EINVAL,
                "the index of a cache of this size does not fit in memory: give memory=%" PRIu64
                "M or more, or cache-size=%" PRIu64 "M or less",
                needed_mib, largest_bytes / MIB);
}
