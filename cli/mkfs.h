/* Making the first file system on a LUN. */
#pragma once

/* Refuses a LUN that is not blank. Reports a failure, and returns the exit status. */
int mkfs_on_blank(const char *source, char **lists, const char *type);
