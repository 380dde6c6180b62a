/*
 * One iSCSI login, on libiscsi. It never reconnects: once lost, it stays lost, and its owner opens
 * another. One thread at a time may use it.
 */
#pragma once

#include <poll.h>

#include "agent/iscsi/order.h"

struct iscsi_context;

/* Takes over a context that is logged in. */
struct session *session_adopt(struct iscsi_context *iscsi, int data_lun);
void session_close(struct session *session);

/* Ends the session. All its orders end as lost. */
void session_drop(struct session *session, const char *reason);

/* Why the session is lost, or NULL. */
const char *session_loss(const struct session *session);

/* From now on, session_run() ends the session rather than go on with a data LUN that was reset. */
void session_guard_data_lun(struct session *session);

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
