/*
 * Our standing with the target: the session, the reservation and the mailbox. All of these calls
 * wait on the network, with no other command in flight. One thread at a time owns a link.
 */
#pragma once

#include "agent/transport/iscsi/mailbox.h"
#include "agent/transport/iscsi/portal.h"
#include "agent/volume/claim.h"
#include "agent/volume/witness.h"
#include "common/stats.h"

#define LINK_MAX_REJECTED 16

/* After a change of LUNs. tgt says nothing when a new one is later given its product ID. */
#define LINK_SEARCHES_AFTER_CHANGE 9

enum mailbox_state {
    MAILBOX_ABSENT,
    MAILBOX_BROKEN,   /* there should be one: look again from time to time */
    MAILBOX_UNPROVEN, /* found, but no fresh write has been seen through it */
    MAILBOX_READY,
};

struct link {
    const struct options *options;
    struct stats *stats;
    bool inspecting; /* only look: reserve nothing and write nothing */

    struct claim claim;
    struct home home;
    struct session *session;
    struct lun lun;
    struct witness witnesses[WITNESS_COUNT]; /* the owner brings them up to date for each call */
    bool established;                        /* it has been up before */
    bool reserved;
    bool fenced; /* somebody else has had the LUN since; nothing may be written again */
    bool stray_writes, stray_batch; /* of an ended session: they may still be carried out */

    enum mailbox_state mailbox_state;
    struct mailbox mailbox;
    unsigned searches_left;   /* since the last change of LUNs */
    uint64_t opened_instance; /* the bass-target that may have a batch of ours */
    uint64_t rejected[LINK_MAX_REJECTED];
    unsigned rejected_count, garbled_batches;
};

bool link_is_up(const struct link *link);

/* Logs in, checks that the LUN is still ours, reserves it and shuts out all older sessions. */
int link_connect(struct link *link, struct error *error);

int link_discard(struct link *link, uint64_t offset, uint64_t length, struct error *error);
int link_grow(struct link *link, struct error *error);

/* Whether the LUN's reservation is ours, if we have made one. */
bool link_holds_lun(struct link *link);

/* Gives up the reservation. Everything must be durable. */
void link_release(struct link *link);

enum predecessor {
    PREDECESSOR_NONE,
    PREDECESSOR_DEAD,   /* a mount on this host, whose reservation the target has lost */
    PREDECESSOR_OUSTED, /* we took the LUN from it, and it may be alive and writing */
};

/* Sets the mailbox's state and feature. Fails only if older batches could not be shut out. */
int link_find_mailbox(struct link *link, enum predecessor predecessor, struct error *error);

/*
 * Writes `data` to the data LUN, watches for it in the mailbox's volume, and sets the mailbox's
 * state. It stays unproven if the LUN held these bytes already. Fails if the LUN's I/O does.
 */
int link_prove_mailbox(struct link *link, uint64_t offset, const uint8_t *data, uint32_t length,
                       struct error *error);

/* Whether the mailbox in use is still at its LUN, with the same bass-target behind it. */
bool link_mailbox_is_in_place(struct link *link);

enum batch_fate {
    BATCH_REFUSED,     /* by the hash check; nothing was written */
    BATCH_FAILED,      /* the storage is in trouble */
    BATCH_UNDELIVERED, /* the mailbox or the session is gone */
};

/* Finds out why the last batch failed. */
enum batch_fate link_diagnose_batch(struct link *link, struct error *error);
