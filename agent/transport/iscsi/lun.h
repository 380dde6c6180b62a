/* Asking a target about its LUNs. These calls wait, as session_run() does. */
#pragma once

#include "agent/transport/iscsi/session.h"
#include "common/error.h"

int lun_describe(struct session *session, int number, struct lun *lun, struct error *error);

/* Only its number, its name and its port, which a port tells in any state. It takes one INQUIRY. */
int lun_identify(struct session *session, int number, struct lun *lun, struct error *error);

/* 1 or 0, by its product ID; -ENXIO if there is no disk at that number. */
int lun_is_mailbox(struct session *session, int number, struct error *error);

/* Asks for REPORT LUNS, and sets the session's table. A target that refuses leaves it NULL. */
int lun_scan(struct session *session, struct error *error);

/* The numbers of the table's disks but mailboxes, as ints. */
GArray *lun_list_disks(struct session *session);

/* Reads whole sectors, in as many commands as the LUN needs. */
int lun_read(struct session *session, const struct lun *lun, uint64_t offset, uint8_t *data,
             uint32_t length, struct error *error);

int lun_flush(struct session *session, const struct lun *lun, struct error *error);
