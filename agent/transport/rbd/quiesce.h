/*
 * Passes on Ceph's requests to hold still for a snapshot, and the main process's answers.
 * librbd's threads bring the first, and the event loop the second.
 */
#pragma once

#include <pthread.h>

#include "agent/transport/rbd/image.h"

enum quiesce_answer {
    QUIESCE_AGREE, /* this client has written nothing */
    QUIESCE_ASK,   /* the main process */
    /* A freeze needs the exclusive lock, and whoever takes the snapshot may hold that meanwhile. */
    QUIESCE_REFUSE,
};

struct quiesce {
    int fd; /* see common/quiesce.h */

    pthread_mutex_t mutex;
    rbd_image_t handle; /* NULL while no image is watched */
    uint64_t watch;
    enum quiesce_answer answer;
    unsigned snapshots;  /* that have asked, and not yet ended */
    unsigned unanswered; /* of our messages */
    bool is_awaited;     /* librbd waits for the last of those answers */
};

/* Call it right after the open: librbd aborts at the end of a snapshot whose start it missed. */
int quiesce_watch(struct quiesce *quiesce, const struct image *image, struct error *error);

/* With QUIESCE_REFUSE, a snapshot that still waits for its answer fails too. */
void quiesce_set_answer(struct quiesce *quiesce, enum quiesce_answer answer);

/* Call it before the image is closed, once the answer is no longer QUIESCE_ASK. */
void quiesce_unwatch(struct quiesce *quiesce);

/* Call it when `fd` is readable. Returns false once the main process has gone. */
bool quiesce_take_answer(struct quiesce *quiesce);
