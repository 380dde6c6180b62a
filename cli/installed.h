/* Finding the other parts of BASS, wherever bassctl was installed or built. */
#pragma once

/*
 * The first `name` that access() allows in `mode`, or NULL. `places` ends with NULL. Those that are
 * relative start at bassctl's own directory.
 */
char *installed_find(const char *name, const char *const *places, int mode);

/* That directory. */
char *installed_directory(void);
