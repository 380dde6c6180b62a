/*
 * The volume process, as the process that started it sees it. fuse/volume_process.h starts one.
 * Calls may come from any thread. They wait as long as I/O on the volume does, and fail with
 * -EIO or -ENOTCONN once it has timed out or died.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "agent/handover/parcel.h"
#include "common/error.h"

struct volume_client;

/* The LUN as a file, open with O_DIRECT: for libblkid and the loop device. Still the client's. */
int volume_lun_fd(const struct volume_client *client);
uint32_t volume_sector_size(const struct volume_client *client);
uint64_t volume_size(const struct volume_client *client);
pid_t volume_pid(const struct volume_client *client);

/* Polls as readable once the volume process has ended. */
int volume_exit_fd(const struct volume_client *client);

/* See common/quiesce.h. Still the client's. */
int volume_quiesce_fd(const struct volume_client *client);

/*
 * Names the file system, before it is mounted: the loop device that eBPF is to watch, where that
 * device starts in the LUN, and where in the LUN its 16-byte UUID is, to be checked after a
 * reconnect. Missing eBPF is no error; the `bpf` feature says why. With 0 for the device, no
 * eBPF is started.
 */
int volume_bind(struct volume_client *client, dev_t loop_device, uint64_t start_offset,
                uint64_t uuid_offset, bool has_fast_commit);

struct patch {
    uint64_t device_offset; /* within the loop device, as FIEMAP gives it */
    uint32_t length;
    const void *data;
};

/*
 * Queues bytes of any alignment, length and number, ordered with the loop device's writes. On
 * return, reads of the device see them and the next flush covers them. Waits at the memory limit.
 * With no mailbox they go as sectors, and the volume reads a partly covered sector first.
 * Ascending offsets pack best. It also waits while the queue has as many patches as the target can
 * store in a fraction of a second. `owner` is the caller's name for the file, and is not
 * VOLUME_ANY_OWNER.
 */
int volume_patch(struct volume_client *client, uint64_t owner, const struct patch *patches,
                 size_t count);

/* How many patches a second the target has shown that it can store. Starts low; never zero. */
uint64_t volume_patch_rate(const struct volume_client *client);

#define VOLUME_ANY_OWNER UINT64_MAX

/*
 * A patch to a block that the target cannot read is given up, so that flushes can go on. Its owner
 * is listed before any flush that covers it is answered. This gives the next owner after *cursor,
 * which starts at 0, or VOLUME_ANY_OWNER if so many were listed that some were overwritten.
 */
bool volume_next_lost_patch(const struct volume_client *client, uint64_t *cursor, uint64_t *owner);

/*
 * Fetches a range of the loop device into the cache, where it stays until it is dropped. Fails with
 * -EDQUOT if the kept bytes would pass the limit, and with -E2BIG for too many separate ranges.
 */
int volume_keep(struct volume_client *client, uint64_t device_offset, uint64_t length);
uint64_t volume_keep_limit(const struct volume_client *client);

/* A length of UINT64_MAX reaches to the end. It too can fail with -E2BIG. */
int volume_drop(struct volume_client *client, uint64_t device_offset, uint64_t length);

/* Makes all earlier writes and patches durable. Costs no system call if they already are. */
int volume_flush(struct volume_client *client);

/* Asks the target for the LUN's size again, which volume_size() and the file then show. */
int volume_grow(struct volume_client *client, struct error *error);

/* For a restart: fuse/volume_handover.h has the steps. These are for the main thread. */
void volume_offer(const struct volume_client *client, struct parcel *offer);

/*
 * Has the volume answer all that it has read, flush, and tell the rest to the new volume at the
 * other end of `successor_fd`. It then waits, and carries on when `*pause_fd` is closed. Close that
 * after a failure too.
 */
int volume_pause(struct volume_client *client, int successor_fd, uint64_t deadline_us,
                 int *pause_fd, struct error *error);

/* Lets the new volume serve. Only after -EREMOTEIO is it sure that the old one can carry on. */
int volume_retire(int pause_fd, struct error *error);

/* Waits a moment for a retired volume to exit, which it does when `pause_fd` is closed. */
void volume_reap(struct volume_client *client);

/* In the new process: waits until its volume is connected, and needs only the old one's word. */
int volume_await_ready(struct volume_client *client, struct error *error);

/*
 * Flushes, gives up the reservation, waits for the process to end and frees the client. Call it
 * after the file system is unmounted: whatever still uses the loop device gets EIO from then on.
 * Returns an error if something could not be made durable.
 */
int volume_stop(struct volume_client *client, struct error *error);
