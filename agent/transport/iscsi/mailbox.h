/* Examining a mailbox LUN. These calls wait, as session_run() does. */
#pragma once

#include "agent/transport/iscsi/lun.h"
#include "common/wire.h"

struct mailbox {
    struct lun lun;
    struct wire_status status; /* as last read or set */
};

/* Fails with the reason if no bass-target that we can talk to serves that LUN. */
int mailbox_describe(struct session *session, int number, struct mailbox *mailbox,
                     struct error *error);

/* Starts a new epoch. On return, no batch of an older one is being applied, or ever will be. */
int mailbox_open(struct session *session, struct mailbox *mailbox, struct error *error);

/* Not "equal": the backing store grows before the LUN does. */
static inline bool mailbox_has_size_of(const struct mailbox *mailbox, const struct lun *lun)
{
    return mailbox->status.volume_size >= lun->size;
}

/* Whether its volume starts as the LUN does. So does a clone. */
bool mailbox_has_head_of(struct session *session, const struct mailbox *mailbox,
                         const struct lun *lun);
