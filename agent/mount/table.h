/* The mount table. It tells about a mount without touching it, so a hung one does no harm. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <sys/types.h>

#define MOUNT_TABLE_PATH "/proc/self/mountinfo"

struct mount_entry {
    unsigned id, parent_id;
    unsigned peer_group, master_group; /* of mount propagation; 0 with none */
    dev_t device;
    char *root; /* the directory of the file system that shows at `path` */
    char *path;
    char *type;
    char *source;
    char *options;       /* of this mount */
    char *super_options; /* of its file system */
};

/* An array of struct mount_entry, without the lines that make no sense. Does no I/O. */
GPtrArray *mountinfo_parse(const char *text);

/* Empty where /proc is missing. */
GPtrArray *mount_table_read(void);

/* The uppermost mount at exactly this path, or NULL. */
const struct mount_entry *mount_table_at(const GPtrArray *table, const char *path);

/* The mount that the path leads to, also if a parent is covered; or NULL. It walks the path. */
const struct mount_entry *mount_table_reached_by(const GPtrArray *table, const char *path);

/* Any mount of the device, or NULL. */
const struct mount_entry *mount_table_of(const GPtrArray *table, dev_t device);

/* The mount that this one lies on, or NULL. */
const struct mount_entry *mount_table_parent(const GPtrArray *table,
                                             const struct mount_entry *mount);

/* Another mount of the same file system that unmounting `mount` would leave, or NULL. */
const struct mount_entry *mount_table_bind_of(const GPtrArray *table,
                                              const struct mount_entry *mount);

/* Whether the word is among the file system's options. */
bool mount_has_super_option(const struct mount_entry *mount, const char *word);

bool mount_is_overlay(const struct mount_entry *mount);

/* Whether `path` is `directory` or lies below it. Both are normalized, from the same start. */
bool path_is_within(const char *path, const char *directory);

/*
 * As realpath(), but looks at nothing inside a BASS overlay and takes what is missing as it is
 * written. An attached LUN that has a stable name comes out as that. The caller frees the result.
 */
char *path_resolve(const char *path);

/* The same, but it is `mounts`, an array of struct mount_entry, that it does not look into. */
char *path_resolve_outside(const char *path, const GPtrArray *mounts);
