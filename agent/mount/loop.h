/* Loop devices that free themselves with their last user. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "common/error.h"

/* A device's number is soon used again; with its sequence number it names one attachment. */
struct loop_id {
    unsigned number;
    uint64_t sequence; /* 0: no device */
};

struct loop {
    int fd;
    struct loop_id id;
    dev_t device;
    char path[32];
    unsigned usual_request_kib; /* what loop_limit_requests() replaced; 0 if nothing */
};

#define LOOP_NONE ((struct loop){.fd = -1})

struct loop_backing {
    int fd;
    uint64_t offset;
    uint64_t size; /* 0: to the end */
    uint32_t sector_size;
    bool read_only, direct;
};

/* Whether this machine lets us make loop devices. */
int loop_check(struct error *error);

int loop_attach(const struct loop_backing *backing, struct loop *loop, struct error *error);

/* A device of a few sectors in memory: fuseblk needs one as its source, and never reads it. */
int loop_attach_placeholder(struct loop *loop, struct error *error);

/* Opens the device if it still is that attachment. */
bool loop_reopen(struct loop_id id, struct loop *loop);

/* Bounds the bytes in flight to the volume, where sysfs is writable. */
void loop_limit_requests(struct loop *loop, unsigned request_kib);

/* Undoes that for a device that freed itself, unless somebody has taken it since. */
void loop_restore_requests(unsigned number, unsigned usual_request_kib);

/* Has udev, if there is one, apply its rules to the device again. */
void loop_announce(const struct loop *loop);

/* Follows a backing file that has grown. */
int loop_resize(const struct loop *loop, uint64_t size, struct error *error);
uint64_t loop_size(const struct loop *loop);

/* Whether a file system, mounted anywhere or nowhere, or a program like mkfs holds the device. */
bool loop_is_busy(const struct loop *loop);

/* Closes the device, and returns whether it was freed within the time. */
bool loop_release(struct loop *loop, unsigned wait_ms);
