/*
 * A LUN as a block device with a volatile write cache. One thread owns it and runs its event loop.
 * It makes no system call of its own, and has no clock: all I/O is the transport's, and each call
 * is told the time. So the simulator can run it as it is.
 */
#pragma once

#include "agent/config/options.h"
#include "agent/transport/transport.h"
#include "agent/volume/channel.h"
#include "agent/volume/request.h"
#include "agent/volume/writes.h"
#include "common/stats.h"
#include "common/wire.h"

/* All of it must outlive the volume. */
struct volume_config {
    const struct options *options;
    struct stats *stats;
    struct channel *channel;
    struct transport *transport; /* connected */
    struct hint_source hints;
    struct class_source classes;
    struct cache_disk *cache_disk; /* or NULL */
    uint64_t cache_seed;           /* random */
    struct wire_key key;           /* random */
    bool inspecting;               /* write nothing */
};

struct volume;

/* `mailbox` is what the transport's first connection has found. */
struct volume *volume_new(const struct volume_config *config, const struct mailbox_finding *mailbox,
                          uint64_t now);

/* No command may be in flight. Requests that still wait fail. */
void volume_free(struct volume *volume);

/* Takes the file system's superblock, by which the LUN is known after a reconnect. */
void volume_set_superblock(struct volume *volume, const struct binding *binding);

/* The caller can tell barriers from flushes. The volume then reports whether they are of use. */
void volume_expect_barriers(struct volume *volume);

/* As cache_keep() and cache_drop(). */
int volume_keep_range(struct volume *volume, uint64_t offset, uint64_t length);
int volume_drop_range(struct volume *volume, uint64_t offset, uint64_t length);

void volume_submit(struct volume *volume, struct request request, uint64_t now);

/* False while so many writes wait for memory that further requests should stay in the kernel. */
bool volume_takes_requests(const struct volume *volume);

/* Sends what can be sent, and says what to wait for, and until when at most. */
void volume_prepare_wait(struct volume *volume, struct pollfd watched[TRANSPORT_POLL_FDS],
                         uint64_t now, uint64_t *deadline_us);
void volume_service(struct volume *volume, const struct pollfd watched[TRANSPORT_POLL_FDS],
                    uint64_t now);

/* Refuses all further requests, and flushes. The loop must go on until volume_has_ended(). */
void volume_end(struct volume *volume);
bool volume_has_ended(const struct volume *volume);

/* Gives up the LUN if everything is durable, and otherwise says what is not. */
int volume_release(struct volume *volume, struct error *error);

/* The rest are for a restart. While the first is on, everything is flushed at once. */
void volume_set_hurry(struct volume *volume, bool in_a_hurry);

/* Whether everything is durable, and the target has no command of ours that could change it. */
bool volume_is_settled(const struct volume *volume);

/* What a settled volume knows of its LUN. With that, a new one goes on as after a reconnect. */
void volume_save(const struct volume *volume, struct parcel *state);
void volume_restore(struct volume *volume, struct parcel *state, uint64_t now);

/* How that has gone: 0, -EINPROGRESS or an error. */
int volume_check_connection(const struct volume *volume, struct error *error);

void volume_reconnect(struct volume *volume, const char *reason);
