/* One SCSI command as plain data, so that it can be sent again as it is. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/uio.h>

#include "agent/transport/iscsi/answer.h"

/* A LUN's geometry, and what it can do. */
struct lun {
    int number;
    uint64_t size;
    uint32_t sector_size;
    uint32_t max_transfer; /* in bytes, a multiple of the sector size */
    uint64_t max_discard;  /* likewise; 0 unless unmapping is sure to leave zeros */
    uint64_t name_hash;    /* of the device identification page */
    bool write_protected;
};

struct order {
    int lun;
    uint8_t cdb[16];
    uint8_t cdb_size;
    bool outgoing;     /* the direction of the data */
    bool may_be_short; /* less data than `length` is no error */
    uint32_t length;
    void *data;
    struct iovec *vectors; /* instead of `data` */
    int vector_count;

    /* Set when the order ends. */
    enum outcome outcome;
    struct answer answer;

    /* The session's, while it has the order. */
    struct session *session;
    struct scsi_task *task;
    struct iovec single;
    GList link;
};

struct order order_read(const struct lun *lun, uint64_t offset, void *data, uint32_t length);
struct order order_write(const struct lun *lun, uint64_t offset, void *data, uint32_t length);
struct order order_flush(const struct lun *lun);
struct order order_test_ready(const struct lun *lun);

/* `zero_sector` is one sector of zeros. */
struct order order_discard(const struct lun *lun, uint64_t offset, uint64_t length,
                           void *zero_sector);

/* Sets the outcome from the answer. */
void order_judge(struct order *order);

/* Whether the outcome puts the LUN, or what its cache holds, in doubt. */
bool order_needs_new_session(const struct order *order);

/* Why the order did not succeed, for a message. Good until the thread's next call. */
const char *order_problem(const struct order *order);
