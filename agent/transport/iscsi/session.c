#include "agent/transport/iscsi/session.h"

#include <iscsi/iscsi.h>
#include <iscsi/scsi-lowlevel.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "common/util.h"

/* A link is silent when a ping gets no answer and our data does not move either. */
#define PING_WHEN_BUSY_US US_PER_SECOND
#define PING_WHEN_IDLE_US (5 * US_PER_SECOND)
#define SILENCE_LIMIT_US (5 * US_PER_SECOND)

#define RETRY_PAUSE_US (20 * US_PER_MS)
#define FREE_RETRIES 4        /* a new session finds a few unit attentions queued */
#define MAX_UPSETS 16         /* resets and aborts of one order */
#define MAX_NESTED_RECHECKS 8 /* LUNs that change during a check need another */

/* libiscsi takes its own vectors, which it documents as matching POSIX's. */
G_STATIC_ASSERT(sizeof(struct scsi_iovec) == sizeof(struct iovec));

struct session {
    struct iscsi_context *iscsi; /* NULL once lost */
    char loss[128];
    struct tap tap;
    struct lun_table *luns;
    struct session_guard guard;
    unsigned rechecks; /* under way, one within the other */
    bool broken;
    uint64_t patience_us;
    uint64_t heard_us;
    uint64_t pinged_us; /* 0 unless a ping is unanswered */
    int unsent_bytes;   /* in the socket, at that time */
    bool reset_answered, reset_done;
    GQueue out, ended;
};

static void on_header(void *context, const uint8_t header[PDU_HEADER_SIZE])
{
    struct session *session = context;
    uint32_t tag;
    if (!answer_tag_of(header, &tag))
        return;
    for (GList *link = session->out.head; link; link = link->next) {
        struct order *order = link->data;
        if (order->task->itt == tag) {
            answer_add_pdu(&order->answer, header);
            return;
        }
    }
}

/* Of libiscsi's `status`, only its own failures count. An answer that the tap missed is lost. */
static void end_order(struct session *session, struct order *order, int status)
{
    if (status > UINT8_MAX)
        order->answer.ended = false;
    if (status == SCSI_STATUS_CHECK_CONDITION && order->task->datain.data)
        answer_add_sense(&order->answer, order->task->datain.data, order->task->datain.size);
    order_judge(order);
    g_queue_unlink(&session->out, &order->link);
    g_queue_push_tail_link(&session->ended, &order->link);

    session->broken |= order->outcome == OUTCOME_LOST;
}

static void on_order(struct iscsi_context *iscsi, int status, void *task, void *context)
{
    (void)iscsi, (void)task;
    struct order *order = context;
    end_order(order->session, order, status);
}

static void on_reset(struct iscsi_context *iscsi, int status, void *response, void *context)
{
    (void)iscsi;
    struct session *session = context;
    session->reset_answered = true;
    session->reset_done =
        status == SCSI_STATUS_GOOD && response && *(uint32_t *)response == ISCSI_TMR_FUNC_COMPLETE;
}

static void on_pong(struct iscsi_context *iscsi, int status, void *data, void *context)
{
    (void)iscsi, (void)status, (void)data, (void)context;
}

void session_drop(struct session *session, const char *reason)
{
    if (!session->iscsi)
        return;
    g_strlcpy(session->loss, reason, sizeof session->loss);

    /* A plain close would go on delivering old commands, maybe long after newer ones. */
    struct linger discard_unsent = {.l_onoff = 1};
    setsockopt(iscsi_get_fd(session->iscsi), SOL_SOCKET, SO_LINGER, &discard_unsent,
               sizeof discard_unsent);
    iscsi_destroy_context(g_steal_pointer(&session->iscsi));
    while (session->out.head)
        end_order(session, session->out.head->data, SCSI_STATUS_CANCELLED);
}

void session_close(struct session *session)
{
    if (!session)
        return;
    session_drop(session, "closed");
    lun_table_free(session->luns);
    g_free(session);
}

const char *session_loss(const struct session *session)
{
    return session->iscsi ? NULL : session->loss;
}

const struct lun_table *session_luns(const struct session *session)
{
    return session->luns;
}

void session_set_luns(struct session *session, struct lun_table *luns)
{
    lun_table_free(session->luns);
    session->luns = luns;
}

void session_set_guard(struct session *session, struct session_guard guard)
{
    session->guard = guard;
}

void session_recheck(struct session *session)
{
    if (!session->guard.recheck)
        return;
    if (++session->rechecks > MAX_NESTED_RECHECKS)
        session_drop(session, "the target's LUNs keep changing");
    else
        session->guard.recheck(session->guard.context);
    session->rechecks--;
}

void session_set_patience(struct session *session, uint64_t patience_us)
{
    session->patience_us = patience_us;
}

void session_submit(struct session *session, struct order *order)
{
    int direction = order->length == 0 ? SCSI_XFER_NONE
                    : order->outgoing  ? SCSI_XFER_WRITE
                                       : SCSI_XFER_READ;
    order->session = session;
    order->answer = (struct answer){0};
    order->task = scsi_create_task(order->cdb_size, order->cdb, direction, (int)order->length);
    if (!order->task)
        g_error("out of memory");
    order->single = (struct iovec){order->data, order->length};
    if (order->length > 0)
        (order->outgoing ? scsi_task_set_iov_out : scsi_task_set_iov_in)(
            order->task, (struct scsi_iovec *)(order->vectors ?: &order->single),
            order->vectors ? order->vector_count : 1);

    order->link = (GList){.data = order};
    g_queue_push_tail_link(&session->out, &order->link);
    if (!session->iscsi)
        end_order(session, order, SCSI_STATUS_CANCELLED);
    else if (iscsi_scsi_command_async(session->iscsi, lun_table_address(session->luns, order->lun),
                                      order->task, on_order, NULL, order) < 0)
        session_drop(session, "the connection was closed");
}

struct order *session_next_ended(struct session *session)
{
    GList *link = g_queue_pop_head_link(&session->ended);
    if (!link)
        return NULL;
    struct order *order = link->data;
    scsi_free_scsi_task(g_steal_pointer(&order->task));
    return order;
}

static void run_library(struct session *session, short revents)
{
    tap_watch(&session->tap);
    int result = iscsi_service(session->iscsi, revents);
    tap_watch(NULL);
    if (result < 0 || session->broken || (revents & POLLRDHUP))
        session_drop(session, "the connection was closed");
}

/* libiscsi sends each header and each payload by itself; corked, they share segments. */
static void send_queued(struct session *session)
{
    int fd = iscsi_get_fd(session->iscsi), on = 1, off = 0;
    bool corked = session->out.length > 1 ||
                  (session->out.head && ((struct order *)session->out.head->data)->outgoing);
    if (corked)
        setsockopt(fd, IPPROTO_TCP, TCP_CORK, &on, sizeof on);
    run_library(session, POLLOUT);
    if (corked && session->iscsi)
        setsockopt(fd, IPPROTO_TCP, TCP_CORK, &off, sizeof off);
}

static uint64_t next_check_us(const struct session *session)
{
    if (session->pinged_us)
        return session->pinged_us + SILENCE_LIMIT_US;
    return session->heard_us + (session->out.head ? PING_WHEN_BUSY_US : PING_WHEN_IDLE_US);
}

struct pollfd session_prepare_wait(struct session *session, uint64_t *deadline_us)
{
    if (session->iscsi && (iscsi_which_events(session->iscsi) & POLLOUT))
        send_queued(session);
    if (!session->iscsi || session->ended.head)
        *deadline_us = 0;
    if (!session->iscsi)
        return (struct pollfd){.fd = -1};

    *deadline_us = MIN(*deadline_us, next_check_us(session));
    return (struct pollfd){
        .fd = iscsi_get_fd(session->iscsi),
        .events = iscsi_which_events(session->iscsi) | POLLRDHUP,
    };
}

static void check_link(struct session *session, uint64_t now)
{
    int unsent = 0;
    ioctl(iscsi_get_fd(session->iscsi), SIOCOUTQ, &unsent);
    bool moved = unsent != session->unsent_bytes && session->unsent_bytes > 0;
    if (session->pinged_us && !moved) {
        session_drop(session, "the target does not answer");
        return;
    }
    if (!session->pinged_us && iscsi_nop_out_async(session->iscsi, on_pong, NULL, 0, NULL) < 0) {
        session_drop(session, "the connection was closed");
        return;
    }
    session->pinged_us = now;
    session->unsent_bytes = unsent;
}

void session_service(struct session *session, short revents)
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
        check_link(session, now);
    }
}

/* Until a reset is answered, an order ends or the session is lost, as it is at the deadline. */
static void await(struct session *session, uint64_t give_up_us)
{
    while (session->iscsi && !session->reset_answered && !session->ended.head) {
        if (now_us() >= give_up_us) {
            session_drop(session, "the target does not answer");
            break;
        }
        uint64_t deadline_us = give_up_us;
        struct pollfd watched = session_prepare_wait(session, &deadline_us);
        poll_until(&watched, 1, deadline_us);
        session_service(session, watched.revents);
    }
}

static void consult_guard(struct session *session, struct order *order)
{
    bool shaken = order_needs_new_session(order);
    if (order->outcome == OUTCOME_LUNS_CHANGED) {
        session_recheck(session);
    } else if (shaken && session->guard.recheck && order->lun == session->guard.lun) {
        session_drop(session, order_problem(order));
        order->outcome = OUTCOME_LOST;
    }
}

enum outcome session_run(struct session *session, struct order *order)
{
    uint64_t give_up_us = deadline_after(now_us(), session->patience_us);
    for (int tries = 0, upsets = 0;; tries++) {
        session_submit(session, order);
        await(session, give_up_us);
        session_next_ended(session);
        consult_guard(session, order);
        bool again = order->outcome == OUTCOME_RETRY || order->outcome == OUTCOME_LUNS_CHANGED ||
                     ((order->outcome == OUTCOME_RESET || order->outcome == OUTCOME_ABORTED) &&
                      ++upsets < MAX_UPSETS);
        if (!again || now_us() >= give_up_us)
            return order->outcome;
        if (tries >= FREE_RETRIES)
            g_usleep(RETRY_PAUSE_US);
    }
}

enum outcome session_reset_lun(struct session *session, int lun)
{
    if (!session->iscsi)
        return OUTCOME_LOST;
    if (iscsi_task_mgmt_lun_reset_async(session->iscsi, lun_table_address(session->luns, lun),
                                        on_reset, session) < 0)
        session_drop(session, "the connection was closed");
    await(session, deadline_after(now_us(), session->patience_us));
    session->reset_answered = false;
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
    session->patience_us = UINT64_MAX;
    session->heard_us = now_us();
    return session;
}
