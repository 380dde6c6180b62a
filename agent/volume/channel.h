/*
 * What the volume process and its client share. The volume's FUSE mount has two files: the LUN,
 * and a control file whose writes are patches and whose ioctls are below. Both processes run the
 * same binary, also after a restart, so none of this is a stable format.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/ioctl.h>

#include "agent/handover/parcel.h"
#include "common/error.h"
#include "common/util.h"

#define CHANNEL_LUN_NAME "lun"
#define CHANNEL_CONTROL_NAME "control"

/* A write to the control file: small enough that the kernel never splits it. */
#define CHANNEL_MAX_PATCHES (124 * KIB)

/* Followed by its bytes, and at once by the next. */
struct __attribute__((packed)) patch_header {
    uint64_t offset; /* in the LUN */
    uint64_t owner;
    uint32_t length;
};

struct binding {
    uint64_t loop_device, start_offset, uuid_offset;
    bool has_fast_commit;
    uint8_t superblock[512]; /* the aligned bytes around the UUID */
};

struct channel_range {
    uint64_t offset, length; /* in the LUN; not empty */
};

#define CHANNEL_BIND _IOW(0xba, 1, struct binding)
#define CHANNEL_FLUSH _IO(0xba, 2)
#define CHANNEL_GROW _IO(0xba, 3)
#define CHANNEL_STOP _IO(0xba, 4)
#define CHANNEL_KEEP _IOW(0xba, 5, struct channel_range)
#define CHANNEL_DROP _IOW(0xba, 6, struct channel_range)
#define CHANNEL_FETCH _IOW(0xba, 7, struct channel_range)

#define CHANNEL_MAX_FETCH (256 * KIB)

#define CHANNEL_LOST_PATCHES 1024

/* In shared memory; the volume writes it. */
struct channel {
    /*
     * Robust, and held by the client. The kernel releases it at the very start of a process's
     * exit, while descriptors and pidfds tell only after the exit has waited for our own I/O.
     */
    pthread_mutex_t client_alive;
    _Atomic uint64_t size;
    _Atomic uint32_t sector_size;
    _Atomic uint64_t queued_sequence, durable_sequence;
    _Atomic uint64_t patch_rate;
    _Atomic uint64_t keep_limit;
    /* A ring. The n-th owner is stored at n % CHANNEL_LOST_PATCHES before the count goes up. */
    _Atomic uint64_t lost_patch_count, lost_patch_owners[CHANNEL_LOST_PATCHES];
    struct error grow_error;
    struct error exit_error; /* to be read once the process has ended */
};

struct volume_client;

/* NULL if there is no memory. */
struct channel *channel_new(void);
void channel_free(struct channel *channel);

/* A volume process that has just been forked. */
struct volume_child {
    struct channel *channel;
    pid_t pid;
    int link_fd;    /* a socket for the parcels of a restart, when the files do not answer */
    int quiesce_fd; /* see common/quiesce.h */
};

/* Takes over the child, also on failure. Waits until it serves the mount. */
int volume_client_new(struct volume_child child, int mount_fd, struct volume_client **client,
                      struct error *error);

/* The same with the files that volume_offer() has described. After a failure, exit. */
int volume_client_inherit(struct volume_child child, struct parcel *offer,
                          struct volume_client **client, struct error *error);

/* What volume_bind() was given, but for the superblock. False if it was never called. */
bool volume_offered_binding(struct parcel *offer, struct binding *binding);
