/* The fs-options list, sorted into what belongs to a mount and what to its file system. No I/O. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#include "common/error.h"

typedef struct fs_options {
    unsigned attributes; /* MOUNT_ATTR_* */
    char **words;        /* NAME or NAME=VALUE, for the file system; ends with NULL */
} FsOptions;

/*
 * Starts from the `inherited` attributes, whose restrictions no word lifts. Refuses options under
 * which BASS could not keep its promises.
 */
int fs_options_parse(const char *list, unsigned inherited, struct fs_options *options,
                     struct error *error);
void fs_options_clear(struct fs_options *options);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(FsOptions, fs_options_clear)

bool fs_options_has(const struct fs_options *options, const char *word);

/* Whether the word is a mount flag such as nosuid, or an option of ext4 or XFS such as discard. */
bool fs_option_is_known(const char *word);

/* Whether only mount(8) or systemd acts on the word, as with defaults and _netdev. */
bool fs_option_is_for_fstab(const char *word);

/* MOUNT_ATTR_* as the MS_* flags of mount(2). */
unsigned long fs_attributes_as_flags(unsigned attributes);
