/* The lower file system, in a mount that is attached nowhere and so ends with the process. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "agent/mount/fs_options.h"
#include "common/error.h"

struct lower {
    int mount_fd;
    int root_fd;
    unsigned attributes; /* MOUNT_ATTR_* */
};

#define LOWER_NONE ((struct lower){.mount_fd = -1, .root_fd = -1})
#define AUTO_LOWER __attribute__((cleanup(lower_close)))

/* Whether this kernel has the file system and takes the options. Touches no device. */
int lower_check(const char *type, const struct fs_options *options, struct error *error);

int lower_mount(const char *device, const char *type, const struct fs_options *options,
                struct lower *lower, struct error *error);

/* A further mount of the file system that lives on the device, wherever else it is mounted. */
int lower_join(const char *device, const char *type, struct lower *lower, struct error *error);

/* Takes over a mount descriptor, also on failure. */
int lower_adopt(int mount_fd, unsigned attributes, struct lower *lower, struct error *error);

void lower_close(struct lower *lower);

/* Read-only leaves the file system clean on disk, and fails while a file is open for writing. */
int lower_set_read_only(const struct lower *lower, bool read_only);

/* Makes all later use fail, in every mount; with `flush`, after writing everything out. */
int lower_shut_down(const struct lower *lower, bool flush);

/* Both return a negative errno. Thawing what is not frozen succeeds. */
int lower_freeze(int root_fd);
int lower_thaw(int root_fd);

/* Grows the file system to fill a device of this size. */
int lower_grow(const struct lower *lower, const char *type, uint64_t size, struct error *error);
