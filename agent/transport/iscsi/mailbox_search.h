/* Finding the mailbox that may belong to our LUN. This waits, as session_run() does. */
#pragma once

#include "agent/transport/iscsi/lun.h"
#include "agent/transport/transport.h"

/* Who had the LUN before this mount, and did not leave cleanly. */
enum predecessor {
    PREDECESSOR_NONE,
    PREDECESSOR_DEAD,   /* a mount on this host, whose reservation the target has lost */
    PREDECESSOR_OUSTED, /* we took the LUN from it, and it may be alive and writing */
};

struct search_scope {
    struct session *session; /* with its table of LUNs up to date, or with none */
    const struct lun *lun;
    int wanted;      /* the option `mailbox` */
    int last_number; /* of the mailbox that was opened, if any was */
    enum predecessor predecessor;
    bool must_reach_last; /* fail unless the mailbox that was opened, or its heir, is found */
    bool must_shut_out;   /* fail if a LUN that may be the predecessor's mailbox does not answer */
};

/*
 * Sets the finding, and `*mailbox` if there is one. The reservation covers only the data LUN, so
 * this is also where older batches are shut out. It fails only if that could not be done.
 */
int mailbox_search(const struct search_scope *scope, struct mailbox_search *search,
                   struct lun *mailbox, struct error *error);
