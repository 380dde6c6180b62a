/* The part of configuration that reads files. */
#pragma once

#include "agent/config/options.h"
#include "common/error.h"

/* Where the options of one run come from: a file, a host, or a source and perhaps a mount point. */
struct invocation {
    const char *config_path;
    const char *host; /* whose LUNs are to be listed */
    const char *source;
    const char *mountpoint;
    const char *list; /* of -o options, applied last; may be NULL */
    bool attach;      /* as a block device, which has no overlay */
};

/* Parses and validates. Reads only the configuration file, and leaves paths unresolved. */
int options_load(const struct invocation *invocation, struct options *options, struct error *error);

/* The second half of that, for options from elsewhere: applies the list, and validates. */
int options_amend(const struct invocation *invocation, struct options *options,
                  struct error *error);

/* The mount point or device that a file names, even if the rest is wrong, or NULL. Free it. */
char *config_peek_mountpoint(const char *path);

/* Reads the credentials file unless the secrets are known, and finds the host's initiator name if
 * none was given. */
int options_complete(struct options *options, struct error *error);
