/*
 * The transport's commands as SCSI commands. Those that are one question after another, such as a
 * login, are procedures: plain blocking code on the control thread. That thread's SCSI commands go
 * through the same session as all others, so a search for the mailbox holds no read or write up.
 */
#include "agent/transport/iscsi/iscsi.h"

#include <assert.h>
#include <errno.h>

#include "agent/transport/control_thread.h"
#include "agent/transport/iscsi/findings.h"
#include "agent/transport/iscsi/opening.h"
#include "agent/transport/iscsi/reservation.h"
#include "agent/transport/iscsi/saved_initiator.h"

#define ALL_PATHS ((1u << PATHS_MOST) - 1)

struct iscsi_transport {
    struct transport transport;
    struct initiator initiator;
    struct control_thread control;
    struct path_checks checks;

    /* The loop's copies of what procedures find out, taken as each ends. */
    struct session *session; /* NULL while there is none, or while it logs in */
    struct lun lun, mailbox;
    struct stray_commands strays;
    uint64_t key; /* of the reservation; 0 without one */

    GQueue ended;
    GQueue findings;
    unsigned outdated_paths; /* a bit for each whose next check must ask everything */
    uint64_t port_hashes[PATHS_MOST];
};

/* A command, or the next part of a long one, as a SCSI command. */
struct task {
    struct scsi_command scsi; /* first, so that an ended one leads here */
    struct command *command;
    uint64_t part_length;
    _Alignas(8) uint8_t reply[]; /* of a poll, or the status page */
};

static struct iscsi_transport *iscsi_of(struct transport *transport)
{
    return (struct iscsi_transport *)transport;
}

static void end(struct iscsi_transport *iscsi, struct command *command, enum command_result result)
{
    command->result = result;
    g_queue_push_tail(&iscsi->ended, command);
}

static struct scsi_command next_part(const struct iscsi_transport *iscsi, struct task *task)
{
    const struct command *command = task->command;
    const struct lun *lun = &iscsi->lun;
    uint64_t offset = command->offset + command->done, left = command->length - command->done;
    if (command->kind == COMMAND_DISCARD) {
        task->part_length = MIN(left, lun->max_discard);
        return scsi_command_discard(lun, offset, task->part_length);
    }

    task->part_length = MIN(left, lun->max_transfer);
    assert(!command->vectors || task->part_length == command->length);
    struct scsi_command scsi =
        (command->kind == COMMAND_READ ? scsi_command_read : scsi_command_write)(
            lun, offset, command->vectors ? NULL : (uint8_t *)command->data + command->done,
            task->part_length);
    scsi.vectors = command->vectors;
    scsi.vector_count = command->vector_count;
    return scsi;
}

static struct scsi_command translate(const struct iscsi_transport *iscsi, struct task *task)
{
    const struct command *command = task->command;
    task->part_length = command->length;
    switch (command->kind) {
    case COMMAND_FLUSH:
        return scsi_command_flush(&iscsi->lun);
    case COMMAND_POLL:
        return iscsi->initiator.reserved
                   ? reservation_command(iscsi->lun.number, (struct reservation_reply *)task->reply)
                   : scsi_command_test_ready(&iscsi->lun);
    case COMMAND_MESSAGE:
        return scsi_command_write(&iscsi->mailbox, 0, command->data, command->length);
    case COMMAND_MAILBOX_STATUS:
        return scsi_command_read(&iscsi->mailbox, 0, task->reply, iscsi->mailbox.sector_size);
    default:
        return next_part(iscsi, task);
    }
}

static void start_task(struct iscsi_transport *iscsi, struct command *command)
{
    size_t reply_size = command->kind == COMMAND_POLL             ? sizeof(struct reservation_reply)
                        : command->kind == COMMAND_MAILBOX_STATUS ? iscsi->mailbox.sector_size
                                                                  : 0;
    struct task *task = g_malloc(sizeof *task + reply_size);
    task->command = command;
    task->scsi = translate(iscsi, task);
    session_submit(iscsi->session, &task->scsi);
}

static bool is_connected(const struct iscsi_transport *iscsi)
{
    return iscsi->session && !session_loss(iscsi->session);
}

static void start(struct transport *transport, struct command *command)
{
    struct iscsi_transport *iscsi = iscsi_of(transport);
    if (command->kind != COMMAND_CONNECT && !is_connected(iscsi)) {
        error_set(&command->problem, "the connection was closed");
        end(iscsi, command, RESULT_LOST);
        return;
    }
    switch (command->kind) {
    case COMMAND_CONNECT:
        iscsi->session = NULL;
        initiator_add_strays(&iscsi->initiator, iscsi->strays);
        iscsi->strays = (struct stray_commands){0};
        __attribute__((fallthrough));
    case COMMAND_RESERVE:
    case COMMAND_FENCE:
    case COMMAND_RECHECK:
    case COMMAND_RESIZE:
    case COMMAND_FIND_MAILBOX:
        control_thread_start(&iscsi->control, command);
        return;
    case COMMAND_DISCARD:
        /* A reconnect may have taken the limit away, and zero sectors can mean all that follow. */
        if (iscsi->lun.max_discard == 0) {
            error_set(&command->problem, "LUN %d no longer takes discards", iscsi->lun.number);
            end(iscsi, command, RESULT_FAILED);
            return;
        }
        __attribute__((fallthrough));
    default:
        start_task(iscsi, command);
    }
}

/* Runs on the control thread. */
static int run_procedure(void *context, struct command *command)
{
    struct initiator *initiator = context;
    struct error *error = &command->problem;
    switch (command->kind) {
    case COMMAND_CONNECT:
        return initiator_reconnect(initiator, command->route, error);
    case COMMAND_RESERVE:
        return initiator_reserve(initiator, error);
    case COMMAND_FENCE:
        return initiator_fence(initiator, command->data, error);
    case COMMAND_RECHECK:
        return initiator_recheck(initiator, error);
    case COMMAND_RESIZE:
        return initiator_resize(initiator, error);
    case COMMAND_FIND_MAILBOX:
        return initiator_find_mailbox(initiator, command->data, error);
    default:
        g_assert_not_reached();
    }
}

static void adopt_findings(struct iscsi_transport *iscsi)
{
    const struct initiator *initiator = &iscsi->initiator;
    iscsi->lun = initiator->lun;
    iscsi->mailbox = initiator->mailbox;
    iscsi->key = initiator->reserved ? initiator->lock.key : 0;
    iscsi->transport.capabilities = (struct capabilities){
        .size = iscsi->lun.size,
        .write_unit = iscsi->lun.sector_size,
        .max_write = iscsi->lun.max_transfer,
        .discards = iscsi->lun.max_discard > 0,
        .writes_are_durable = iscsi->lun.writes_through,
    };
    if (!iscsi->session && initiator->session) {
        iscsi->session = initiator->session;
        session_share(iscsi->session, iscsi->control.wake_fd);
        iscsi->outdated_paths = ALL_PATHS;
    }
}

static void collect_procedure(struct iscsi_transport *iscsi)
{
    int code;
    struct command *command = control_thread_collect(&iscsi->control, &code);
    if (!command)
        return;
    adopt_findings(iscsi);
    end(iscsi, command,
        iscsi->initiator.ousted ? RESULT_OUSTED
        : code == 0             ? RESULT_DONE
        : is_connected(iscsi)   ? RESULT_FAILED
                                : RESULT_LOST);
    control_thread_go_on(&iscsi->control);
}

/* A new login then checks the LUN and reserves it again, and the volume replays. */
static bool ends_session(const struct iscsi_transport *iscsi, const struct scsi_command *scsi)
{
    bool lun_is_gone = scsi->lun == iscsi->lun.number && scsi->outcome == OUTCOME_UNSUPPORTED &&
                       scsi->answer.sense_code == SENSE_NO_SUCH_LUN;
    return scsi_command_needs_new_session(scsi) || scsi->outcome == OUTCOME_CONFLICT || lun_is_gone;
}

/*
 * tgt announces a new LUN only on its others, so a disk that has taken the number of ours, or of
 * the mailbox, would take our writes in silence. The first lacks our reservation, and the second
 * makes the poll meet the announcement.
 */
static enum command_result judge_poll(struct iscsi_transport *iscsi, const struct task *task)
{
    const struct initiator *initiator = &iscsi->initiator;
    bool is_ours =
        !initiator->reserved ||
        (task->scsi.outcome == OUTCOME_GOOD &&
         reservation_holder((const struct reservation_reply *)task->reply) == initiator->lock.key);
    if (is_ours)
        return RESULT_DONE;
    error_set(&task->command->problem, "the target no longer shows our reservation");
    session_drop(iscsi->session, task->command->problem.text);
    return RESULT_LOST;
}

static enum command_result judge(struct iscsi_transport *iscsi, const struct task *task)
{
    const struct scsi_command *scsi = &task->scsi;
    struct command *command = task->command;
    if (scsi->outcome != OUTCOME_GOOD)
        error_set(&command->problem, "%s", scsi_command_problem(scsi));

    if (scsi->outcome == OUTCOME_LOST) {
        /* A flush too: it could take the news of a later write's failure with it. */
        if (scsi->outgoing || command->kind == COMMAND_FLUSH)
            *(command->kind == COMMAND_MESSAGE ? &iscsi->strays.batch : &iscsi->strays.writes) =
                true;
        return RESULT_LOST;
    }
    if (ends_session(iscsi, scsi)) {
        session_drop(iscsi->session, command->problem.text);
        return RESULT_LOST;
    }
    if (scsi->outcome == OUTCOME_RETRY || scsi->outcome == OUTCOME_LUNS_CHANGED)
        return RESULT_BUSY;
    if (scsi->outcome == OUTCOME_ABORTED)
        return RESULT_ABORTED;
    if (command->kind == COMMAND_POLL)
        return judge_poll(iscsi, task);
    if (scsi->outcome != OUTCOME_GOOD)
        return RESULT_FAILED;
    if (command->kind == COMMAND_MAILBOX_STATUS && !wire_get_status(task->reply, command->data))
        return fail(&command->problem, RESULT_FAILED, "something else answers there");
    return RESULT_DONE;
}

static void collect_tasks(struct iscsi_transport *iscsi)
{
    for (struct scsi_command *scsi; (scsi = session_next_ended(iscsi->session));) {
        struct task *task = (struct task *)scsi;
        struct command *command = task->command;
        enum command_result result = judge(iscsi, task);
        if (result == RESULT_DONE && (command->done += task->part_length) < command->length)
            result = RESULT_PARTLY_DONE;
        end(iscsi, command, result);
        g_free(task);
    }
}

/* Whether a check of that path could take a unit attention that is meant for our session. */
static bool shares_our_port(const struct iscsi_transport *iscsi, unsigned path)
{
    return is_connected(iscsi) && iscsi->lun.port_hash &&
           iscsi->port_hashes[path] == iscsi->lun.port_hash;
}

static void check_path(struct transport *transport, unsigned path, bool is_foreign)
{
    struct iscsi_transport *iscsi = iscsi_of(transport);
    bool is_outdated = iscsi->outdated_paths & 1u << path;
    iscsi->outdated_paths &= ~(1u << path);
    path_checks_start(&iscsi->checks, path,
                      (struct check_order){.sparing = shares_our_port(iscsi, path) && !is_outdated,
                                           .is_foreign = is_foreign});
}

/* Adds the notices that they may have taken from our session. */
static void collect_checks(struct iscsi_transport *iscsi, struct session_notices *notices)
{
    struct sighting seen;
    path_checks_wake(&iscsi->checks);
    for (unsigned path; path_checks_collect(&iscsi->checks, &path, &seen);) {
        struct path_finding finding = finding_of(path, &seen, iscsi->lun.name_hash, iscsi->key);
        g_queue_push_tail(&iscsi->findings, g_memdup2(&finding, sizeof finding));
        iscsi->port_hashes[path] = seen.port_hash;
        if (shares_our_port(iscsi, path))
            session_notices_add(notices, seen.notices);
        if (finding.reservation != RESERVATION_SHOWN)
            iscsi->outdated_paths |= 1u << path;
    }
}

static bool next_finding(struct transport *transport, struct path_finding *finding)
{
    g_autofree struct path_finding *next = g_queue_pop_head(&iscsi_of(transport)->findings);
    if (next)
        *finding = *next;
    return next != NULL;
}

static void prepare_wait(struct transport *transport, struct pollfd watched[TRANSPORT_POLL_FDS],
                         uint64_t *deadline_us)
{
    struct iscsi_transport *iscsi = iscsi_of(transport);
    watched[0] = iscsi->session ? session_prepare_wait(iscsi->session, deadline_us)
                                : (struct pollfd){.fd = -1};
    watched[1] = control_thread_prepare_wait(&iscsi->control);
    watched[2] = (struct pollfd){.fd = iscsi->checks.wake_fd, .events = POLLIN};
    if (iscsi->ended.head)
        *deadline_us = 0;
}

static struct transport_news service(struct transport *transport,
                                     const struct pollfd watched[TRANSPORT_POLL_FDS])
{
    struct iscsi_transport *iscsi = iscsi_of(transport);
    if (iscsi->session) {
        session_service(iscsi->session, watched[0].revents);
        collect_tasks(iscsi);
    }
    if (watched[1].revents)
        collect_procedure(iscsi);
    struct session_notices notices = {0};
    if (watched[2].revents)
        collect_checks(iscsi, &notices);
    if (!iscsi->session)
        return (struct transport_news){.loss = "not logged in"};

    session_notices_add(&notices, session_take_notices(iscsi->session));
    if (notices.access_changed || notices.luns_changed)
        iscsi->outdated_paths = ALL_PATHS;
    return (struct transport_news){
        .loss = session_loss(iscsi->session),
        .heard_us = session_heard_us(iscsi->session),
        .changed = notices.luns_changed,
        .low_on_space = notices.low_on_space,
    };
}

static struct command *next_ended(struct transport *transport)
{
    return g_queue_pop_head(&iscsi_of(transport)->ended);
}

static void disconnect(struct transport *transport, const char *reason)
{
    struct iscsi_transport *iscsi = iscsi_of(transport);
    if (iscsi->session)
        session_drop(iscsi->session, reason);
}

static void announce_end(const struct transport *transport)
{
    lun_lock_announce_end(&((const struct iscsi_transport *)transport)->initiator.lock);
}

static void release(struct transport *transport)
{
    struct iscsi_transport *iscsi = iscsi_of(transport);
    if (!is_connected(iscsi))
        return;
    session_share(g_steal_pointer(&iscsi->session), -1);
    initiator_release(&iscsi->initiator);
}

static int save(struct transport *transport, struct parcel *state, struct error *error)
{
    (void)error;
    const struct iscsi_transport *iscsi = iscsi_of(transport);
    saved_initiator_put(&iscsi->initiator, iscsi->strays, is_connected(iscsi), state);
    return 0;
}

static const struct transport_operations operations = {
    .start = start,
    .prepare_wait = prepare_wait,
    .service = service,
    .next_ended = next_ended,
    .check_path = check_path,
    .next_finding = next_finding,
    .disconnect = disconnect,
    .announce_end = announce_end,
    .release = release,
    .save = save,
};

static int new_transport(const struct transport_config *config, struct transport **transport,
                         struct error *error)
{
    struct iscsi_transport *iscsi = g_new0(struct iscsi_transport, 1);
    iscsi->transport.operations = &operations;
    iscsi->transport.path_count = options_path_count(config->options);
    iscsi->transport.advice = "check its disks and the network";
    *transport = &iscsi->transport;
    int result = control_thread_init(&iscsi->control, run_procedure, &iscsi->initiator, error);
    return result ?: path_checks_init(&iscsi->checks, config->options, error);
}

static int adopt_first_connection(struct iscsi_transport *iscsi)
{
    adopt_findings(iscsi);
    iscsi->transport.first_path = iscsi->initiator.path;
    return 0;
}

int iscsi_transport_open(const struct transport_config *config, struct transport **transport,
                         struct mailbox_finding *mailbox, struct error *error)
{
    int result = new_transport(config, transport, error);
    struct iscsi_transport *iscsi = iscsi_of(*transport);
    if (result == 0)
        result = initiator_init(&iscsi->initiator, config, error);
    if (result == 0)
        result = open_first_path(&iscsi->initiator, &iscsi->checks, mailbox, error);
    return result ?: adopt_first_connection(iscsi);
}

int iscsi_transport_inherit(const struct transport_config *config, struct parcel *state,
                            struct transport **transport, struct error *error)
{
    int result = new_transport(config, transport, error);
    struct iscsi_transport *iscsi = iscsi_of(*transport);
    const char *portal;
    iscsi->initiator = saved_initiator_take(config, state, &portal);
    if (result == 0)
        result = parcel_check(state, error);
    if (result == 0)
        result = reopen_first_path(&iscsi->initiator, &iscsi->checks, portal, error);
    return result ?: adopt_first_connection(iscsi);
}
