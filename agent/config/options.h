/* Everything that a user can say about one mount. Plain data: copy it freely. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/path_state.h"

#define ISCSI_NAME_SIZE 224
#define CHAP_FIELD_SIZE 256
#define CEPH_NAME_SIZE 256
#define PLAIN_NAME_SIZE 64
#define PORTAL_SIZE 272

enum source_kind {
    SOURCE_DIRECTORY,
    SOURCE_ISCSI,
    SOURCE_RBD,
};

/* The namespace and the snapshot may be empty. */
struct image_name {
    char pool[CEPH_NAME_SIZE], namespace[CEPH_NAME_SIZE];
    char image[CEPH_NAME_SIZE], snapshot[CEPH_NAME_SIZE];
};

struct source {
    enum source_kind kind;
    char text[PATH_MAX];      /* the absolute directory, or the URL in its canonical form */
    char portal[PORTAL_SIZE]; /* HOST:PORT or [ADDRESS]:PORT */
    char target[ISCSI_NAME_SIZE];
    int lun;
    struct image_name image;
};

/* Empty strings where CHAP, or its mutual half, is not used. Never logged. */
struct chap {
    char username[CHAP_FIELD_SIZE];
    char password[CHAP_FIELD_SIZE];
    char target_username[CHAP_FIELD_SIZE];
    char target_password[CHAP_FIELD_SIZE];
};

struct credentials {
    struct chap session;
    struct chap discovery; /* if empty, those of the session are offered */
};

enum absorb_policy {
    ABSORB_AUTO,
    ABSORB_ALWAYS,
    ABSORB_NEVER,
    ABSORB_GLOBS, /* matching files always; the others as with auto */
};

enum log_level {
    LOG_LEVEL_INFO,
    LOG_LEVEL_DEBUG,
};

#define MAILBOX_AUTO (-1)
#define MAILBOX_OFF (-2)
#define TIMEOUT_INFINITE UINT64_MAX

struct options {
    struct source source;
    char mountpoint[PATH_MAX];         /* with a device name, once loaded, the path of that */
    char device_name[PLAIN_NAME_SIZE]; /* not empty: attach the LUN, and mount nothing */

    /* More ways to the source's target. Once validated, they all differ from the source's own. */
    char portals[PATHS_MOST][PORTAL_SIZE];
    unsigned portal_count;

    int mailbox; /* a LUN, MAILBOX_AUTO or MAILBOX_OFF */
    enum absorb_policy absorb;
    char absorb_globs[1024]; /* separated by colons */
    bool overlay, idmap, barriers, prefetch, bpf, diff, compress, dedup;
    char overlay_directories[1024]; /* empty for the whole tree; see directories.h */
    uint64_t memory_bytes;
    bool cache;                     /* known content serves reads */
    char cache_directory[PATH_MAX]; /* absolute; empty for no cache on a disk */
    uint64_t cache_size_bytes;      /* 0: not given */
    uint64_t max_age_us;
    uint64_t timeout_us;

    char credentials_path[PATH_MAX];
    struct credentials credentials;
    char initiator_name[ISCSI_NAME_SIZE]; /* for iSCSI, never empty once all is complete */
    char ceph_conf[PATH_MAX], ceph_user[CEPH_NAME_SIZE]; /* empty for Ceph's own defaults */

    unsigned partition; /* 0: not given */
    char uuid[40];
    char fs_options[1024];
    bool read_only, takeover;
    enum log_level log_level;
};

/* Whether the mount point is the file system itself, with the overlay on some directories. */
static inline bool options_have_scope(const struct options *options)
{
    return options->overlay && *options->overlay_directories;
}

/* A path is one way to the LUN: first the source's portal, then each of the option `portal`. */
static inline unsigned options_path_count(const struct options *options)
{
    return options->source.kind == SOURCE_ISCSI ? 1 + options->portal_count : 0;
}

static inline const char *options_path_portal(const struct options *options, unsigned path)
{
    return path == 0 ? options->source.portal : options->portals[path - 1];
}

/* How `memory` is shared out. The overlay has its history and ranges; the volume has the rest. */
static inline uint64_t options_history_bytes(const struct options *options)
{
    return options->overlay ? options->memory_bytes / 32 : 0;
}

static inline uint64_t options_held_bytes(const struct options *options)
{
    uint64_t all = options->memory_bytes;
    if (options->source.kind == SOURCE_DIRECTORY)
        return all - options_history_bytes(options);
    return options->overlay ? all / 4 : 0;
}

static inline uint64_t options_queue_bytes(const struct options *options)
{
    return options->memory_bytes / 4;
}

static inline uint64_t options_cache_bytes(const struct options *options)
{
    return options->memory_bytes - options_history_bytes(options) - options_held_bytes(options) -
           options_queue_bytes(options);
}

/* Why the source can never have a mailbox, or NULL. */
static inline const char *options_why_no_mailbox(const struct options *options)
{
    return options->source.kind == SOURCE_RBD ? "the source is an RBD image, which has no mailbox"
                                              : NULL;
}

/* The option under which nothing is sent to a mailbox, or NULL. */
static inline const char *options_why_no_batches(const struct options *options)
{
    if (options->read_only)
        return "ro";
    return options->mailbox == MAILBOX_OFF ? "mailbox=off" : NULL;
}

/* Of the cache's share. At 60 bytes a block, it covers 21 times `memory`. */
static inline uint64_t options_fingerprint_bytes(const struct options *options)
{
    bool are_of_use = options->diff && !options_why_no_batches(options);
    return are_of_use ? options->memory_bytes / 16 * 5 : 0;
}

/* The rest of it: for blocks in memory, and for the index of a cache on a disk. */
static inline uint64_t options_content_bytes(const struct options *options)
{
    return options_cache_bytes(options) - options_fingerprint_bytes(options);
}

/* The index takes 16 bytes for each 4 KiB on the disk. */
#define CACHE_BYTES_PER_INDEX_BYTE 256

static inline uint64_t options_largest_cache_size(const struct options *options)
{
    return options_content_bytes(options) / 3 * 2 * CACHE_BYTES_PER_INDEX_BYTE;
}
