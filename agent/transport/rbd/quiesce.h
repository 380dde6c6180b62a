/*
 * Passes on Ceph's requests to hold still for a snapshot, and the main process's answers.
 * librbd's threads bring the first, and the event loop the second.
 */
#pragma once

#include <pthread.h>

#include "agent/transport/rbd/image.h"

struct quiesce {
    int fd; /* see common/quiesce.h */

    pthread_mutex_t mutex;
    rbd_image_t handle; /* NULL while no image is watched */
    uint64_t watch;
    bool is_closing;
    unsigned snapshots;  /* that have asked, and not yet ended */
    unsigned unanswered; /* of our messages */
    bool is_awaited;     /* librbd waits for the last of those answers */
};

int quiesce_watch(struct quiesce *quiesce, const struct image *image, struct error *error);

/* Call it before the image is closed. A snapshot that has not had its answer fails. */
void quiesce_unwatch(struct quiesce *quiesce);

/* Call it when `fd` is readable. Returns false once the main process has gone. */
bool quiesce_take_answer(struct quiesce *quiesce);
