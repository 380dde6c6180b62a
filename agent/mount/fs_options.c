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
    {"norelatime", 0, 0},
    {"strictatime", MOUNT_ATTR__ATIME, MOUNT_ATTR_STRICTATIME},
    {"nostrictatime", MOUNT_ATTR_STRICTATIME, 0},
    /* mount(8) takes these to imply restrictions, which a later word may lift. */
    {"user", 0, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC},
    {"users", 0, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC},
    {"owner", 0, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV},
    {"group", 0, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV},
};

static const struct flag *find_flag(const char *word)
{
    for (size_t i = 0; i < G_N_ELEMENTS(flags); i++)
        if (strcmp(word, flags[i].word) == 0)
            return &flags[i];
    return NULL;
}

/* By its name alone, ignoring case, and with `_` and `-` alike. `names` has spaces around each. */
static bool is_among(const char *word, const char *names)
{
    g_autofree char *name = NULL, *value = NULL;
    word_split(word, &name, &value);
    g_autofree char *lower = g_strdelimit(g_ascii_strdown(name, -1), "- ", '_');
    g_autofree char *spaced = g_strconcat(" ", lower, " ", NULL);
    return strstr(names, spaced);
}

bool fs_option_is_known(const char *word)
{
    static const char of_all[] = " sync async dirsync lazytime nolazytime mand nomand context "
                                 "fscontext defcontext rootcontext seclabel ";
    static const char of_ext4[] =
        " acl noacl auto_da_alloc noauto_da_alloc barrier nobarrier block_validity "
        "noblock_validity bsddf minixdf bsdgroups sysvgroups commit data data_err dax debug "
        "delalloc nodelalloc dioread_lock dioread_nolock nodioread_nolock discard nodiscard errors "
        "grpid nogrpid grpjquota usrjquota jqfmt i_version init_itable noinit_itable inlinecrypt "
        "inode_readahead_blks journal_async_commit journal_checksum nojournal_checksum journal_dev "
        "journal_ioprio journal_path max_batch_time min_batch_time max_dir_size_kb "
        "mb_optimize_scan nombcache no_mbcache no_prefetch_block_bitmaps noload norecovery nouid32 "
        "quota noquota usrquota grpquota prjquota resgid resuid sb stripe user_xattr nouser_xattr "
        "warn_on_error nowarn_on_error ";
    static const char of_xfs[] =
        " allocsize attr2 noattr2 filestreams ikeep noikeep inode32 inode64 largeio nolargeio "
        "logbsize logbufs logdev rtdev noalign nouuid sunit swidth swalloc wsync uquota gquota "
        "pquota qnoenforce uqnoenforce gqnoenforce pqnoenforce ";
    return find_flag(word) || is_among(word, of_all) || is_among(word, of_ext4) ||
           is_among(word, of_xfs);
}

bool fs_option_is_for_fstab(const char *word)
{
    return g_ascii_strncasecmp(word, "x-", 2) == 0 || g_ascii_strncasecmp(word, "x_", 2) == 0 ||
           is_among(word, " defaults auto noauto _netdev nofail nouser nousers noowner nogroup "
                          "comment silent loud iversion noiversion ");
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
        else if (!fs_option_is_for_fstab(*word))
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

unsigned long fs_attributes_as_flags(unsigned attributes)
{
    static const struct {
        unsigned attribute;
        unsigned long flag;
    } pairs[] = {
        {MOUNT_ATTR_RDONLY, MS_RDONLY},         {MOUNT_ATTR_NOSUID, MS_NOSUID},
        {MOUNT_ATTR_NODEV, MS_NODEV},           {MOUNT_ATTR_NOEXEC, MS_NOEXEC},
        {MOUNT_ATTR_NOATIME, MS_NOATIME},       {MOUNT_ATTR_STRICTATIME, MS_STRICTATIME},
        {MOUNT_ATTR_NODIRATIME, MS_NODIRATIME}, {MOUNT_ATTR_NOSYMFOLLOW, MS_NOSYMFOLLOW},
    };
    unsigned long all = 0;
    for (size_t i = 0; i < G_N_ELEMENTS(pairs); i++)
        if (attributes & pairs[i].attribute)
            all |= pairs[i].flag;
    return all;
}
