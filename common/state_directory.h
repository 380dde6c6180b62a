/* Where this host keeps what outlives a mount and a boot. */
#pragma once

const char *state_directory(void);

/* Of the file that stands for `name`, which may be any text. For the caller to g_free(). */
char *state_file_path(const char *name, const char *suffix);
