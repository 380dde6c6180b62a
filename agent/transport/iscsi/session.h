/*
 * One iSCSI login, on libiscsi. It never reconnects: once lost, it stays lost, and its owner opens
 * another.
 *
 * At first one thread does everything, and the calls that wait drive the socket themselves. Once it
 * is shared, an event loop drives the socket, and one other thread may use the calls that wait.
 */
#pragma once

#include <poll.h>

#include "agent/transport/iscsi/lun_table.h"
#include "agent/transport/iscsi/scsi_command.h"

struct iscsi_context;

/* Takes over a context that is logged in. */
struct session *session_adopt(struct iscsi_context *iscsi);
void session_close(struct session *session);
typedef struct session Session;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Session, session_close)

/* Ends the session. All its commands end as lost. */
void session_drop(struct session *session, const char *reason);

/* Why the session is lost, or NULL. */
const char *session_loss(const struct session *session);

/* What the target last reported, by which commands are addressed; NULL if it has not said. */
const struct lun_table *session_luns(const struct session *session);
void session_set_luns(struct session *session, struct lun_table *luns);

/* `wake_fd` is an eventfd that makes the loop turn. With -1, sharing ends. Nobody may be waiting.
 */
void session_share(struct session *session, int wake_fd);

/* From now on, a reset of this LUN ends the session even in session_run(), which would go on. */
void session_guard_lun(struct session *session, int lun);

/* What unit attentions have said since the last call, on whichever command they came. */
struct session_notices {
    bool luns_changed, access_changed, low_on_space;
};

struct session_notices session_take_notices(struct session *session);

static inline void session_notices_add(struct session_notices *all, struct session_notices more)
{
    all->luns_changed |= more.luns_changed;
    all->access_changed |= more.access_changed;
    all->low_on_space |= more.low_on_space;
}

/* The command and its data must stay in place until session_next_ended() returns it. */
void session_submit(struct session *session, struct scsi_command *command);
struct scsi_command *session_next_ended(struct session *session);

/* Sends what was submitted, and says what to wait for, and until when at most. */
struct pollfd session_prepare_wait(struct session *session, uint64_t *deadline_us);

/* Receives, and drops the session if the connection is broken or silent. */
void session_service(struct session *session, short revents);

/* How long a ping may go unanswered: while TCP has not delivered it, and once it has. */
struct silence_limits {
    uint64_t network_us, target_us;
};

#define SESSION_SILENCE_US (5 * US_PER_SECOND)

/* Set them before sharing. Both are SESSION_SILENCE_US at first. */
void session_set_silence_limits(struct session *session, struct silence_limits limits);

/* Whether the session was dropped at the second limit. */
bool session_has_ignored_ping(struct session *session);

/* When something last came in, or data that had piled up last went out. */
uint64_t session_heard_us(struct session *session);

/* The calls below wait. After this long without an answer, they end the session. */
void session_set_patience(struct session *session, uint64_t patience_us);

/* Runs a command to its end, again if the target asks for that. */
enum outcome session_run(struct session *session, struct scsi_command *command);

/* Returns when all commands on the LUN have ended, also those of closed sessions. */
enum outcome session_reset_lun(struct session *session, int lun);
