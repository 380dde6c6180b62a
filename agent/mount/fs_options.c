#include "agent/mount/fs_options.h"

#include <errno.h>
#include <string.h>
#include <sys/mount.h>

#include "agent/config/values.h"
#include "agent/config/words.h"

static const struct flag {
    const char *word;
    unsigned clear, set;
} flags[] = {
    {"defaults", 0, 0},
    {"ro", 0, MOUNT_ATTR_RDONLY},
    {"rw", MOUNT_ATTR_RDONLY, 0},
    {"nosuid", 0, MOUNT_ATTR_NOSUID},
    {"suid", MOUNT_ATTR_NOSUID, 0},
    {"nodev", 0, MOUNT_ATTR_NODEV},
    {"dev", MOUNT_ATTR_NODEV, 0},
    {"noexec", 0, MOUNT_ATTR_NOEXEC},
    {"exec", MOUNT_ATTR_NOEXEC, 0},
    {"nosymfollow", 0, MOUNT_ATTR_NOSYMFOLLOW},
    {"symfollow", MOUNT_ATTR_NOSYMFOLLOW, 0},
    {"nodiratime", 0, MOUNT_ATTR_NODIRATIME},
    {"diratime", MOUNT_ATTR_NODIRATIME, 0},
    {"noatime", MOUNT_ATTR__ATIME, MOUNT_ATTR_NOATIME},
    {"atime", MOUNT_ATTR_NOATIME, 0},
    {"relatime", MOUNT_ATTR__ATIME, MOUNT_ATTR_RELATIME},
    {"strictatime", MOUNT_ATTR__ATIME, MOUNT_ATTR_STRICTATIME},
};

static const struct flag *find_flag(const char *word)
{
    for (size_t i = 0; i < G_N_ELEMENTS(flags); i++)
        if (strcmp(word, flags[i].word) == 0)
            return &flags[i];
    return NULL;
}

bool fs_option_is_generic(const char *word)
{
    static const char *const of_superblock[] = {
        "sync", "async", "dirsync", "lazytime", "nolazytime", NULL,
    };
    return find_flag(word) || g_strv_contains(of_superblock, word);
}

static const char *reason_to_refuse(const char *word)
{
    g_autofree char *name = NULL, *value = NULL;
    word_split(word, &name, &value);
    uint64_t number;
    if (strcmp(name, "nobarrier") == 0 ||
        (strcmp(name, "barrier") == 0 && value && !parse_number(value, 1, UINT32_MAX, &number)))
        return "the volume has a write cache, so fsync would no longer make data durable";
    if (strcmp(name, "rtdev") == 0)
        return "file data must be on the LUN itself";
    if (strcmp(name, "source") == 0)
        return "the file system is mounted from the LUN";
    return NULL;
}

int fs_options_parse(const char *list, unsigned inherited, struct fs_options *options,
                     struct error *error)
{
    g_auto(GStrv) words = words_split(list);
    if (!words)
        return fail(error, -EINVAL, "a quote in fs-options is never closed");

    g_autoptr(GStrvBuilder) others = g_strv_builder_new();
    unsigned attributes = inherited;
    for (char **word = words; *word; word++) {
        const char *reason = reason_to_refuse(*word);
        if (reason)
            return fail(error, -EINVAL, "'%.64s' in fs-options is refused: %s", *word, reason);
        const struct flag *flag = find_flag(*word);
        if (flag)
            attributes = (attributes & ~flag->clear) | flag->set;
        else
            g_strv_builder_add(others, *word);
    }
    options->attributes = attributes | (inherited & ~(MOUNT_ATTR__ATIME | MOUNT_ATTR_NODIRATIME));
    options->words = g_strv_builder_end(others);
    return 0;
}

void fs_options_clear(struct fs_options *options)
{
    g_clear_pointer(&options->words, g_strfreev);
}

bool fs_options_has(const struct fs_options *options, const char *word)
{
    return g_strv_contains((const char *const *)options->words, word);
}
