/*
 * The LUN as a disk with a volatile write cache. One thread owns it and runs its event loop;
 * nothing here waits, but for disk_open() and disk_release(). It lasts as long as the process.
 */
#pragma once

#include <poll.h>

#include "agent/config/options.h"
#include "agent/volume/channel.h"
#include "common/stats.h"

enum request_kind {
    REQUEST_READ,
    REQUEST_WRITE,
    REQUEST_FLUSH,        /* of the loop device */
    REQUEST_CLIENT_FLUSH, /* the same, asked for by the client */
    REQUEST_DISCARD,
    REQUEST_GROW,
};

/* Called once for each request, maybe before its call returns. `data` is for reads. */
typedef void disk_answer(void *cookie, enum request_kind kind, int result, const void *data,
                         size_t length);

struct disk_config {
    const struct options *options;
    struct stats *stats;
    struct channel *channel;
    disk_answer *answer;
    bool inspecting;
};

struct disk;

int disk_open(const struct disk_config *config, struct disk **disk, struct error *error);
void disk_bind(struct disk *disk, const struct binding *binding);

void disk_read(struct disk *disk, void *cookie, uint64_t offset, size_t length);
void disk_write(struct disk *disk, void *cookie, uint64_t offset, const uint8_t *data,
                size_t length);
void disk_patch(struct disk *disk, void *cookie, const uint8_t *patches, size_t length);
void disk_flush(struct disk *disk, void *cookie, enum request_kind kind);
void disk_discard(struct disk *disk, void *cookie, uint64_t offset, uint64_t length);
void disk_grow(struct disk *disk, void *cookie);

bool disk_takes_discards(const struct disk *disk);

/* False while so many writes wait for memory that further requests should stay in the kernel. */
bool disk_takes_requests(const struct disk *disk);

/* Sends what can be sent, and says what to wait for, and until when at most. */
struct pollfd disk_prepare_wait(struct disk *disk, uint64_t *deadline_us);
void disk_service(struct disk *disk, short revents);

/* Any thread may call this one. */
void disk_announce_end(const struct disk *disk);

/* Refuses all further requests and flushes. The loop must go on until disk_has_ended(). */
void disk_end(struct disk *disk);
bool disk_has_ended(const struct disk *disk);

/* Gives up the LUN if everything is durable, and otherwise says what is not. */
int disk_release(struct disk *disk, struct error *error);
