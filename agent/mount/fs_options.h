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

/* Whether every file system knows the word, as with nosuid or lazytime. */
bool fs_option_is_generic(const char *word);
