/* A client of a Ceph cluster, and the image that it has open. Each call waits without a limit. */
#pragma once

#include <stdbool.h>

#include "agent/config/options.h"
#include "agent/transport/rbd/library.h"

#define IMAGE_SECTOR_SIZE 512
#define IMAGE_ID_SIZE 64
#define IMAGE_IDENTITY_SIZE 160
#define CEPH_CLIENT_NAME_SIZE 32

struct image {
    const struct options *options;
    bool is_for_reading; /* then it takes no lock, and hears of no change */
    int completion_fd;   /* an eventfd, which librbd writes as I/O ends */

    rados_t cluster;
    rados_ioctx_t pool;
    char client[CEPH_CLIENT_NAME_SIZE]; /* ours, as locks name it */

    rbd_image_t handle;                 /* NULL while it is closed */
    char id[IMAGE_ID_SIZE];             /* once known, it is opened by this: it may be renamed */
    char identity[IMAGE_IDENTITY_SIZE]; /* the same, among all clusters */
    uint64_t snapshot_id;
};

/* Once. librados keeps the client connected from then on, and repeats what had no answer. */
int image_connect(struct image *image, struct error *error);

/* Call them in this order. If `identity` is set, it must be that image. */
int image_open(struct image *image, struct error *error);
int image_identify(struct image *image, struct error *error);

/* The object that has its locks and its list of snapshots. For g_free(). */
char *image_header(const struct image *image);

/* Fails with -ENOENT if the snapshot has been removed, which librbd does not tell a reader. */
int image_check_snapshot(const struct image *image, struct error *error);

/* Also releases the exclusive lock. No I/O may be in flight. */
int image_close(struct image *image, struct error *error);

/* In whole sectors. */
int image_size(const struct image *image, uint64_t *size, struct error *error);

/* Whether a writer could be its only one, and have each finished write durable. */
int image_check_fit_for_writing(const struct image *image, struct error *error);

/* Words a failure of librados or librbd to do `what`, and returns `code`. */
int image_fail(const struct image *image, int code, const char *what, struct error *error);
