#pragma once

#include <stdbool.h>

/* Whether a list of -o options has the word remount. */
bool is_remount(const char *list);

/*
 * Changes ro, nosuid, nodev, noexec and nosymfollow where the list names them, and
 * refuses any other word that is not in effect already. Returns the exit status.
 */
int remount(const char *path, const char *list);
