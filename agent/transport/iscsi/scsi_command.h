/* One SCSI command as plain data, so that it can be sent again as it is. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/uio.h>

#include "agent/transport/iscsi/answer.h"

#define MAX_SECTOR_SIZE 4096

/* A LUN's geometry, and what it can do. */
struct lun {
    int number;
    uint64_t size;
    uint32_t sector_size;
    uint32_t max_transfer; /* in bytes, a multiple of the sector size */
    uint64_t max_discard;  /* likewise; 0 unless unmapping is sure to leave zeros */
    uint64_t name_hash;    /* of the device identification page */
    uint64_t port_hash;    /* of what that page says of this target port; 0 if nothing */
    uint16_t port_group;   /* ALUA's */
    bool has_port_group;
    bool write_protected;
    bool writes_through; /* it says that its write cache is off, and it takes FUA */
};

struct scsi_command {
    int lun;
    uint8_t cdb[16];
    uint8_t cdb_size;
    bool outgoing;          /* the direction of the data */
    bool may_be_short;      /* less data than `length` is no error */
    bool ends_if_not_ready; /* session_run() does not wait for the LUN to become ready */
    uint32_t length;
    void *data;
    struct iovec *vectors; /* instead of `data` */
    int vector_count;

    /* Set when the command ends. */
    enum outcome outcome;
    struct answer answer;

    /* The session's, while it has the command. */
    struct session *session;
    struct scsi_task *task;
    struct iovec single;
    GList link;
};

struct scsi_command scsi_command_read(const struct lun *lun, uint64_t offset, void *data,
                                      uint32_t length);
struct scsi_command scsi_command_write(const struct lun *lun, uint64_t offset, void *data,
                                       uint32_t length);
struct scsi_command scsi_command_flush(const struct lun *lun);
struct scsi_command scsi_command_test_ready(const struct lun *lun);
struct scsi_command scsi_command_discard(const struct lun *lun, uint64_t offset, uint64_t length);

/* Sets the outcome from the answer. */
void scsi_command_judge(struct scsi_command *command);

/* Whether the outcome puts the LUN, or what its cache holds, in doubt. */
bool scsi_command_needs_new_session(const struct scsi_command *command);

/* Why the command did not succeed, for a message. Good until the thread's next call. */
const char *scsi_command_problem(const struct scsi_command *command);
