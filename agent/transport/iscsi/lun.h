/* Asking a target about its LUNs. These calls wait, as session_run() does. */
#pragma once

#include "agent/transport/iscsi/session.h"
#include "common/error.h"

#define LUN_PRODUCT_SIZE 17

int lun_describe(struct session *session, int number, struct lun *lun, struct error *error);

/* The INQUIRY product ID, without its padding; -ENXIO if there is no disk at that number. */
int lun_product(struct session *session, int number, char product[LUN_PRODUCT_SIZE],
                struct error *error);

/* Asks for REPORT LUNS, and sets the session's table. A target that refuses leaves it NULL. */
int lun_scan(struct session *session, struct error *error);

/* The numbers of the table's disks but mailboxes, as ints. */
GArray *lun_list_disks(struct session *session);

/* Reads or writes whole sectors, in as many commands as the LUN needs. */
int lun_transfer(struct session *session, const struct lun *lun, bool writing, uint64_t offset,
                 uint8_t *data, uint32_t length, struct error *error);

/* Durably replaces whole sectors with zeros. */
int lun_discard(struct session *session, const struct lun *lun, uint64_t offset, uint64_t length,
                struct error *error);

int lun_flush(struct session *session, const struct lun *lun, struct error *error);
