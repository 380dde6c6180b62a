#include "agent/transport/iscsi/session.h"

#include <iscsi/iscsi.h>
#include <iscsi/scsi-lowlevel.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "common/util.h"

/* A connection is silent when a ping gets no answer and our data does not move either. */
#define PING_WHEN_BUSY_US US_PER_SECOND
#define PING_WHEN_IDLE_US (5 * US_PER_SECOND)
#define LOOK_INTERVAL_US (250 * US_PER_MS) /* at our data, while a ping is unanswered */

#define RETRY_PAUSE_US (20 * US_PER_MS)
#define FREE_RETRIES 4 /* a new session finds a few unit attentions queued */
#define MAX_UPSETS 16  /* resets and aborts of one command */

/* libiscsi takes its own vectors, which it documents as matching POSIX's. */
G_STATIC_ASSERT(sizeof(struct scsi_iovec) == sizeof(struct iovec));

struct session {
    _Atomic bool lost; /* set after `loss`, and read without the lock */
    char loss[128];

    /* The waiting thread's. It changes `luns` under the lock, which the loop holds to read it. */
    struct lun_table *luns;
    uint64_t patience_us;

    pthread_mutex_t lock;        /* guards the rest, and every call into libiscsi */
    struct iscsi_context *iscsi; /* NULL once lost */
    struct tap tap;
    GQueue out, ended;
    struct session_notices notices;
    int guarded_lun;
    bool broken; /* found out within libiscsi, where the context cannot be destroyed */
    struct silence_limits silence_limits;
    bool has_ignored_ping; /* and was dropped for that */
    uint64_t heard_us, moved_us;
    uint64_t pinged_us; /* since when a ping could have been answered; 0 if none is out */
    uint64_t looked_us;
    int unsent_bytes; /* in the socket, at that time */

    /* The one call that waits. */
    int wake_fd; /* -1 unless shared */
    pthread_cond_t answered;
    uint64_t give_up_us;                /* 0 unless it is waiting */
    const struct scsi_command *awaited; /* NULL for a reset */
    bool reset_done;
};

static void unlock(struct session **session)
{
    pthread_mutex_unlock(&(*session)->lock);
}

#define LOCK_UNTIL_RETURN(session)                                             \
    __attribute__((cleanup(unlock), unused)) struct session *locked = session; \
    pthread_mutex_lock(&locked->lock)

static void end_wait(struct session *session)
{
    session->give_up_us = 0;
    session->awaited = NULL;
    pthread_cond_signal(&session->answered);
}

static void on_header(void *context, const uint8_t header[PDU_HEADER_SIZE])
{
    struct session *session = context;
    uint32_t tag;
    if (!answer_tag_of(header, &tag))
        return;
    for (GList *link = session->out.head; link; link = link->next) {
        struct scsi_command *command = link->data;
        if (command->task->itt == tag) {
            answer_add_pdu(&command->answer, header);
            return;
        }
    }
}

/* Of libiscsi's `status`, only its own failures count. An answer that the tap missed is lost. */
static void end_command(struct session *session, struct scsi_command *command, int status)
{
    if (status > UINT8_MAX)
        command->answer.ended = false;
    if (status == SCSI_STATUS_CHECK_CONDITION && command->task->datain.data)
        answer_add_sense(&command->answer, command->task->datain.data, command->task->datain.size);
    scsi_command_judge(command);
    g_queue_unlink(&session->out, &command->link);

    /* Here and not in the waiting thread, or the loop could meanwhile believe a later flush. */
    if (command == session->awaited && command->lun == session->guarded_lun &&
        scsi_command_needs_new_session(command)) {
        session->broken = true;
        command->outcome = OUTCOME_LOST;
    }
    session->broken |= command->outcome == OUTCOME_LOST;
    session->notices.luns_changed |= command->outcome == OUTCOME_LUNS_CHANGED;
    /* A port need not announce a transition before that has ended. */
    session->notices.access_changed |=
        command->answer.sense_code == SENSE_ACCESS_CHANGED || answer_is_not_ready(&command->answer);
    session->notices.low_on_space |= command->answer.sense_code == SENSE_THIN_POOL_THRESHOLD;
    if (command == session->awaited)
        end_wait(session);
    else
        g_queue_push_tail_link(&session->ended, &command->link);
}

static void on_command(struct iscsi_context *iscsi, int status, void *task, void *context)
{
    (void)iscsi, (void)task;
    struct scsi_command *command = context;
    end_command(command->session, command, status);
}

static void on_reset(struct iscsi_context *iscsi, int status, void *response, void *context)
{
    (void)iscsi;
    struct session *session = context;
    session->reset_done =
        status == SCSI_STATUS_GOOD && response && *(uint32_t *)response == ISCSI_TMR_FUNC_COMPLETE;
    end_wait(session);
}

static void on_pong(struct iscsi_context *iscsi, int status, void *data, void *context)
{
    (void)iscsi, (void)status, (void)data, (void)context;
}

static void drop(struct session *session, const char *reason)
{
    if (!session->iscsi)
        return;
    g_strlcpy(session->loss, reason, sizeof session->loss);
    session->lost = true;

    /* A plain close would go on delivering old commands, maybe long after newer ones. */
    struct linger discard_unsent = {.l_onoff = 1};
    setsockopt(iscsi_get_fd(session->iscsi), SOL_SOCKET, SO_LINGER, &discard_unsent,
               sizeof discard_unsent);
    iscsi_destroy_context(g_steal_pointer(&session->iscsi));
    while (session->out.head)
        end_command(session, session->out.head->data, SCSI_STATUS_CANCELLED);
    end_wait(session);
}

void session_drop(struct session *session, const char *reason)
{
    LOCK_UNTIL_RETURN(session);
    drop(session, reason);
}

void session_close(struct session *session)
{
    if (!session)
        return;
    session_drop(session, "closed");
    pthread_cond_destroy(&session->answered);
    pthread_mutex_destroy(&session->lock);
    lun_table_free(session->luns);
    g_free(session);
}

const char *session_loss(const struct session *session)
{
    return session->lost ? session->loss : NULL;
}

const struct lun_table *session_luns(const struct session *session)
{
    return session->luns;
}

void session_set_luns(struct session *session, struct lun_table *luns)
{
    LOCK_UNTIL_RETURN(session);
    lun_table_free(session->luns);
    session->luns = luns;
}

void session_share(struct session *session, int wake_fd)
{
    session->wake_fd = wake_fd;
    /* A new session is told of changes that came before it. */
    session->notices.luns_changed = false;
}

void session_guard_lun(struct session *session, int lun)
{
    LOCK_UNTIL_RETURN(session);
    session->guarded_lun = lun;
}

struct session_notices session_take_notices(struct session *session)
{
    LOCK_UNTIL_RETURN(session);
    struct session_notices notices = session->notices;
    session->notices = (struct session_notices){0};
    return notices;
}

void session_set_silence_limits(struct session *session, struct silence_limits limits)
{
    session->silence_limits = limits;
}

bool session_has_ignored_ping(struct session *session)
{
    LOCK_UNTIL_RETURN(session);
    return session->has_ignored_ping;
}

uint64_t session_heard_us(struct session *session)
{
    LOCK_UNTIL_RETURN(session);
    return MAX(session->heard_us, session->moved_us);
}

void session_set_patience(struct session *session, uint64_t patience_us)
{
    session->patience_us = patience_us;
}

static void submit(struct session *session, struct scsi_command *command)
{
    int direction = command->length == 0 ? SCSI_XFER_NONE
                    : command->outgoing  ? SCSI_XFER_WRITE
                                         : SCSI_XFER_READ;
    command->session = session;
    command->answer = (struct answer){0};
    command->task =
        scsi_create_task(command->cdb_size, command->cdb, direction, (int)command->length);
    if (!command->task)
        g_error("out of memory");
    command->single = (struct iovec){command->data, command->length};
    if (command->length > 0)
        (command->outgoing ? scsi_task_set_iov_out : scsi_task_set_iov_in)(
            command->task, (struct scsi_iovec *)(command->vectors ?: &command->single),
            command->vectors ? command->vector_count : 1);

    command->link = (GList){.data = command};
    g_queue_push_tail_link(&session->out, &command->link);
    if (!session->iscsi)
        end_command(session, command, SCSI_STATUS_CANCELLED);
    else if (iscsi_scsi_command_async(session->iscsi,
                                      lun_table_address(session->luns, command->lun), command->task,
                                      on_command, NULL, command) < 0)
        drop(session, "the connection was closed");
}

void session_submit(struct session *session, struct scsi_command *command)
{
    LOCK_UNTIL_RETURN(session);
    submit(session, command);
}

struct scsi_command *session_next_ended(struct session *session)
{
    LOCK_UNTIL_RETURN(session);
    GList *link = g_queue_pop_head_link(&session->ended);
    if (!link)
        return NULL;
    struct scsi_command *command = link->data;
    scsi_free_scsi_task(g_steal_pointer(&command->task));
    return command;
}

static void run_library(struct session *session, short revents)
{
    tap_watch(&session->tap);
    int result = iscsi_service(session->iscsi, revents);
    tap_watch(NULL);
    if (result < 0 || session->broken || (revents & POLLRDHUP))
        drop(session, "the connection was closed");
}

/* libiscsi sends each header and each payload by itself; corked, they share segments. */
static void send_queued(struct session *session)
{
    int fd = iscsi_get_fd(session->iscsi), on = 1, off = 0;
    bool corked = session->out.length > 1 ||
                  (session->out.head && ((struct scsi_command *)session->out.head->data)->outgoing);
    if (corked)
        setsockopt(fd, IPPROTO_TCP, TCP_CORK, &on, sizeof on);
    run_library(session, POLLOUT);
    if (corked && session->iscsi)
        setsockopt(fd, IPPROTO_TCP, TCP_CORK, &off, sizeof off);
}

static uint64_t next_check_us(const struct session *session)
{
    if (session->pinged_us)
        return session->looked_us + LOOK_INTERVAL_US;
    return session->heard_us + (session->out.head ? PING_WHEN_BUSY_US : PING_WHEN_IDLE_US);
}

static struct pollfd prepare_wait(struct session *session, uint64_t *deadline_us)
{
    bool was_up = session->iscsi;
    if (was_up && (iscsi_which_events(session->iscsi) & POLLOUT))
        send_queued(session);
    if (session->ended.head || (was_up && !session->iscsi))
        *deadline_us = 0;
    if (!session->iscsi)
        return (struct pollfd){.fd = -1};

    *deadline_us = MIN(*deadline_us, next_check_us(session));
    *deadline_us = MIN(*deadline_us, session->give_up_us ?: UINT64_MAX);
    return (struct pollfd){
        .fd = iscsi_get_fd(session->iscsi),
        .events = iscsi_which_events(session->iscsi) | POLLRDHUP,
    };
}

struct pollfd session_prepare_wait(struct session *session, uint64_t *deadline_us)
{
    LOCK_UNTIL_RETURN(session);
    return prepare_wait(session, deadline_us);
}

/* The target takes no more commands until it has finished one, and a ping queues behind them. */
static bool window_is_closed(const struct session *session)
{
    return iscsi_out_queue_length(session->iscsi) > 0 &&
           !(iscsi_which_events(session->iscsi) & POLLOUT);
}

/* By the other host's TCP. What waits for room in its buffer does not count. */
static bool has_all_been_acknowledged(const struct session *session)
{
    struct tcp_info info = {0};
    getsockopt(iscsi_get_fd(session->iscsi), SOL_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    return info.tcpi_unacked == 0;
}

static void check_connection(struct session *session, uint64_t now)
{
    int unsent = 0;
    ioctl(iscsi_get_fd(session->iscsi), SIOCOUTQ, &unsent);
    bool moved = session->pinged_us && unsent < session->unsent_bytes;
    session->unsent_bytes = unsent;
    session->looked_us = now;
    if (moved)
        session->moved_us = now;

    if (session->pinged_us && !moved && !window_is_closed(session)) {
        bool has_arrived = has_all_been_acknowledged(session);
        const struct silence_limits *limits = &session->silence_limits;
        if (now >= session->pinged_us + (has_arrived ? limits->target_us : limits->network_us)) {
            session->has_ignored_ping = has_arrived;
            drop(session, "the target does not answer");
        }
        return;
    }
    if (!session->pinged_us && iscsi_nop_out_async(session->iscsi, on_pong, NULL, 0, NULL) < 0) {
        drop(session, "the connection was closed");
        return;
    }
    session->pinged_us = now;
}

static void service(struct session *session, short revents)
{
    if (session->iscsi && revents)
        run_library(session, revents);
    if (!session->iscsi)
        return;

    uint64_t now = now_us();
    if (revents & POLLIN) {
        session->heard_us = now;
        session->pinged_us = 0;
    } else if (now >= next_check_us(session)) {
        check_connection(session, now);
    }
    if (session->give_up_us && now >= session->give_up_us)
        drop(session, "the target does not answer");
}

void session_service(struct session *session, short revents)
{
    LOCK_UNTIL_RETURN(session);
    service(session, revents);
}

/* Until end_wait(), which also comes with the end of the session. */
static void await(struct session *session)
{
    if (session->wake_fd >= 0)
        eventfd_write(session->wake_fd, 1);
    while (session->give_up_us) {
        if (session->wake_fd >= 0) {
            pthread_cond_wait(&session->answered, &session->lock);
            continue;
        }
        uint64_t deadline_us = UINT64_MAX;
        struct pollfd watched = prepare_wait(session, &deadline_us);
        poll_until(&watched, 1, deadline_us);
        service(session, watched.revents);
    }
}

static void run_once(struct session *session, struct scsi_command *command, uint64_t give_up_us)
{
    LOCK_UNTIL_RETURN(session);
    session->awaited = command;
    session->give_up_us = give_up_us;
    submit(session, command);
    await(session);
    scsi_free_scsi_task(g_steal_pointer(&command->task));
}

enum outcome session_run(struct session *session, struct scsi_command *command)
{
    uint64_t give_up_us = deadline_after(now_us(), session->patience_us);
    for (int tries = 0, upsets = 0;; tries++) {
        run_once(session, command, give_up_us);
        bool again = command->outcome == OUTCOME_RETRY ||
                     command->outcome == OUTCOME_LUNS_CHANGED ||
                     ((command->outcome == OUTCOME_RESET || command->outcome == OUTCOME_ABORTED) &&
                      ++upsets < MAX_UPSETS);
        if (command->ends_if_not_ready && answer_is_not_ready(&command->answer))
            again = false;
        if (!again || now_us() >= give_up_us)
            return command->outcome;
        if (tries >= FREE_RETRIES)
            g_usleep(RETRY_PAUSE_US);
    }
}

enum outcome session_reset_lun(struct session *session, int lun)
{
    LOCK_UNTIL_RETURN(session);
    if (!session->iscsi)
        return OUTCOME_LOST;
    session->give_up_us = deadline_after(now_us(), session->patience_us);
    if (iscsi_task_mgmt_lun_reset_async(session->iscsi, lun_table_address(session->luns, lun),
                                        on_reset, session) < 0)
        drop(session, "the connection was closed");
    await(session);
    if (!session->iscsi)
        return OUTCOME_LOST;
    return session->reset_done ? OUTCOME_GOOD : OUTCOME_UNSUPPORTED;
}

struct session *session_adopt(struct iscsi_context *iscsi)
{
    struct session *session = g_new0(struct session, 1);
    session->iscsi = iscsi;
    session->tap =
        (struct tap){.fd = iscsi_get_fd(iscsi), .on_header = on_header, .context = session};
    pthread_mutex_init(&session->lock, NULL);
    pthread_cond_init(&session->answered, NULL);
    session->guarded_lun = session->wake_fd = -1;
    session->patience_us = UINT64_MAX;
    session->silence_limits = (struct silence_limits){SESSION_SILENCE_US, SESSION_SILENCE_US};
    session->heard_us = now_us();
    return session;
}
