/*
 * One iSCSI login, on libiscsi. It never reconnects: once lost, it stays lost, and its owner opens
 * another. One thread at a time may use it.
 */
#pragma once

#include <poll.h>

#include "agent/transport/iscsi/lun_table.h"
#include "agent/transport/iscsi/order.h"

struct iscsi_context;

/* Takes over a context that is logged in. */
struct session *session_adopt(struct iscsi_context *iscsi);
void session_close(struct session *session);
typedef struct session Session;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Session, session_close)

/* Ends the session. All its orders end as lost. */
void session_drop(struct session *session, const char *reason);

/* Why the session is lost, or NULL. */
const char *session_loss(const struct session *session);

/* What the target last reported, by which orders are addressed; NULL if it has not said. */
const struct lun_table *session_luns(const struct session *session);
void session_set_luns(struct session *session, struct lun_table *luns);

/* Keeps session_run() from going on with a LUN that may no longer be the one that was checked. */
struct session_guard {
    int lun; /* if it was reset or is out of reach, the session ends */
    /* Runs, maybe with orders of its own, when LUNs have changed. It may drop the session. */
    void (*recheck)(void *context);
    void *context;
};

void session_set_guard(struct session *session, struct session_guard guard);

/* Runs the guard's check, for an order from session_submit() that met a change of LUNs. */
void session_recheck(struct session *session);

/* The order and its data must stay in place until session_next_ended() returns it. */
void session_submit(struct session *session, struct order *order);
struct order *session_next_ended(struct session *session);

/* Sends what was submitted, and says what to wait for, and until when at most. */
struct pollfd session_prepare_wait(struct session *session, uint64_t *deadline_us);

/* Receives, and drops the session if the link is broken or silent. */
void session_service(struct session *session, short revents);

/* How long the calls below wait for a target that is reachable but slow. */
void session_set_patience(struct session *session, uint64_t patience_us);

/* With no other order out: runs one to its end, again if the target asks for that. */
enum outcome session_run(struct session *session, struct order *order);

/* Returns when all commands on the LUN have ended, also those of closed sessions. */
enum outcome session_reset_lun(struct session *session, int lun);
