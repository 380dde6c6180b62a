/* Ending a bassd, for umount and detach. Both print any error, and return the exit status. */
#pragma once

#include <stdbool.h>

int release(const char *path, bool force);

/* Clears the mount point if its bassd is dead, and leaves a live one alone. */
int release_if_dead(const char *path);
