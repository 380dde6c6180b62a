/*
 * The transport's commands as calls of librbd. Reads and writes start here, and an eventfd tells of
 * their end. All else is a procedure of client.h, on the control thread.
 *
 * librados cannot take back a command, and gives none up. So after a disconnect each ends, as lost,
 * only when the cluster has answered it. No older write can then land after a reconnect.
 */
#include "agent/transport/rbd/rbd.h"

#include <assert.h>
#include <errno.h>
#include <string.h>
#include <sys/eventfd.h>

#include "agent/transport/control_thread.h"
#include "agent/transport/rbd/client.h"
#include "common/log.h"
#include "common/util.h"

#define MAX_WRITE (4 * MIB)     /* an object, unless the image was made with another size */
#define MAX_DISCARD (256 * MIB) /* librbd starts an operation for each object at once */
#define COMPLETIONS_AT_ONCE 64

/* Somebody waits for a mount, a restart or an unmount. */
#define FIRST_PATIENCE_US (30 * US_PER_SECOND)
#define LAST_PATIENCE_US (3 * US_PER_SECOND)

/* A close waits 5 s for each dead client that Ceph still has as a watcher. */
#define CLOSE_PATIENCE_US (6 * US_PER_SECOND)

struct rbd_transport {
    struct transport transport;
    struct client client;
    struct control_thread control;

    /* A procedure that no command stands for. */
    struct command errand;
    client_procedure *errand_procedure; /* NULL once it has ended */

    /* The loop's copies of what procedures find out, taken as each ends. */
    rbd_image_t image;
    uint64_t found_size;

    struct error loss, ousting; /* empty while there is none */
    bool main_process_listens;
    GQueue ended;
};

static struct rbd_transport *rbd_of(struct transport *transport)
{
    return (struct rbd_transport *)transport;
}

static void disconnect(struct transport *transport, const char *reason)
{
    struct rbd_transport *rbd = rbd_of(transport);
    if (!*rbd->loss.text)
        error_set(&rbd->loss, "%s", reason);
}

static void note_ousted(struct rbd_transport *rbd, const struct error *reason)
{
    if (!*rbd->ousting.text)
        rbd->ousting = *reason;
    feature_set(rbd->client.config.reservation, FEATURE_FAILED, "lost for good");
    disconnect(&rbd->transport, reason->text);
}

static void end(struct rbd_transport *rbd, struct command *command, enum command_result result)
{
    command->result =
        *rbd->loss.text ? fail(&command->problem, RESULT_LOST, "%s", rbd->loss.text) : result;
    g_queue_push_tail(&rbd->ended, command);
}

static uint64_t part_length(const struct command *command)
{
    uint64_t left = command->length - command->done;
    return command->kind == COMMAND_DISCARD ? MIN(left, MAX_DISCARD) : left;
}

static void end_io(struct rbd_transport *rbd, struct command *command, ssize_t outcome)
{
    /* librbd clips what lies beyond the end of an image that has shrunk. The next poll sees why. */
    if (command->kind == COMMAND_READ && outcome >= 0 && (uint64_t)outcome != command->length)
        outcome = -EIO;
    if (outcome >= 0) {
        command->done += part_length(command);
        end(rbd, command, command->done < command->length ? RESULT_PARTLY_DONE : RESULT_DONE);
        return;
    }
    /* The second is what librbd answers once it knows that it has lost the lock. */
    if (outcome == OUSTED || outcome == -EROFS) {
        client_explain_ousting(&rbd->client, &command->problem);
        note_ousted(rbd, &command->problem);
    }
    end(rbd, command, fail(&command->problem, RESULT_FAILED, "%s", strerror((int)-outcome)));
}

static int submit(rbd_image_t image, const struct command *command, rbd_completion_t completion)
{
    uint64_t offset = command->offset + command->done, length = part_length(command);
    if (command->kind == COMMAND_READ)
        return ceph.rbd_aio_read(image, offset, length, command->data, completion);
    /* rbd_aio_discard() may leave the old bytes in place. */
    if (command->kind == COMMAND_DISCARD)
        return ceph.rbd_aio_write_zeroes(image, offset, length, completion, 0, 0);
    if (command->vectors)
        return ceph.rbd_aio_writev(image, command->vectors, command->vector_count, offset,
                                   completion);
    return ceph.rbd_aio_write(image, offset, length, command->data, completion);
}

static void start_io(struct rbd_transport *rbd, struct command *command)
{
    rbd_completion_t completion;
    ceph.rbd_aio_create_completion(command, NULL, &completion);
    int result = submit(rbd->image, command, completion);
    if (result < 0) {
        ceph.rbd_aio_release(completion);
        end_io(rbd, command, result);
    }
}

static void collect_io(struct rbd_transport *rbd)
{
    eventfd_read(rbd->client.image.completion_fd, &(eventfd_t){0});
    rbd_completion_t ended[COMPLETIONS_AT_ONCE];
    for (int count = COMPLETIONS_AT_ONCE; rbd->image && count == COMPLETIONS_AT_ONCE;) {
        count = ceph.rbd_poll_io_events(rbd->image, ended, COMPLETIONS_AT_ONCE);
        for (int i = 0; i < count; i++) {
            end_io(rbd, ceph.rbd_aio_get_arg(ended[i]), ceph.rbd_aio_get_return_value(ended[i]));
            ceph.rbd_aio_release(ended[i]);
        }
    }
}

/* NULL for a command that needs none. */
static client_procedure *procedure_for(enum command_kind kind)
{
    switch (kind) {
    case COMMAND_RESERVE:
        return client_reserve;
    case COMMAND_CONNECT:
    case COMMAND_RECHECK:
    case COMMAND_POLL:
        return client_check;
    case COMMAND_RESIZE:
        return client_resize;
    default:
        return NULL;
    }
}

static void start(struct transport *transport, struct command *command)
{
    struct rbd_transport *rbd = rbd_of(transport);
    enum command_kind kind = command->kind;
    if (kind == COMMAND_CONNECT)
        rbd->loss = rbd->ousting;
    if (kind == COMMAND_FENCE)
        ((struct mailbox_search *)command->data)->finding.presence = MAILBOX_NOT_SOUGHT;
    /* Neither has anything to wait for: what has ended is durable, and all older writes have. */
    if (*rbd->loss.text || kind == COMMAND_FENCE || kind == COMMAND_FLUSH) {
        end(rbd, command, RESULT_DONE);
    } else if (procedure_for(kind)) {
        control_thread_start(&rbd->control, command);
    } else {
        assert(kind == COMMAND_READ || kind == COMMAND_WRITE || kind == COMMAND_DISCARD);
        start_io(rbd, command);
    }
}

/* Runs on the control thread. */
static int run_procedure(void *context, struct command *command)
{
    struct rbd_transport *rbd = context;
    client_procedure *procedure =
        command == &rbd->errand ? rbd->errand_procedure : procedure_for(command->kind);
    return procedure(&rbd->client, &command->problem);
}

/* Returns the outcome of the procedure that has ended, if one has. */
static int collect_procedure(struct rbd_transport *rbd)
{
    int code;
    struct command *command = control_thread_collect(&rbd->control, &code);
    if (!command)
        return 0;
    rbd->image = rbd->client.image.handle;
    rbd->found_size = rbd->client.found_size;
    rbd->transport.capabilities.size = rbd->client.size;
    if (code == OUSTED)
        note_ousted(rbd, &command->problem);
    if (command == &rbd->errand)
        rbd->errand_procedure = NULL;
    else
        end(rbd, command, code < 0 ? RESULT_FAILED : RESULT_DONE);
    control_thread_go_on(&rbd->control);
    return code;
}

/* No command may be in flight. One that takes too long goes on, ahead of any later procedure. */
static int run_errand(struct rbd_transport *rbd, client_procedure *procedure, uint64_t patience_us,
                      struct error *error)
{
    uint64_t deadline_us = now_us() + patience_us;
    bool is_started = !rbd->errand_procedure;
    if (is_started) {
        rbd->image = NULL; /* it may close that */
        rbd->errand_procedure = procedure;
        control_thread_start(&rbd->control, &rbd->errand);
    }
    int result = 0;
    while (is_started && rbd->errand_procedure && now_us() < deadline_us) {
        struct pollfd watched = control_thread_prepare_wait(&rbd->control);
        if (poll_until(&watched, 1, deadline_us) > 0)
            result = collect_procedure(rbd);
    }
    if (rbd->errand_procedure)
        return fail(error, -ETIMEDOUT, "Ceph does not answer for %s: %s",
                    rbd->client.config.options->source.text, rbd->transport.advice);
    return result < 0 ? fail(error, result, "%s", rbd->errand.problem.text) : 0;
}

static void prepare_wait(struct transport *transport, struct pollfd watched[TRANSPORT_POLL_FDS],
                         uint64_t *deadline_us)
{
    struct rbd_transport *rbd = rbd_of(transport);
    watched[0] = (struct pollfd){rbd->client.image.completion_fd, POLLIN, 0};
    watched[1] = control_thread_prepare_wait(&rbd->control);
    watched[2] =
        (struct pollfd){rbd->main_process_listens ? rbd->client.quiesce.fd : -1, POLLIN, 0};
    if (rbd->ended.head)
        *deadline_us = 0;
}

static struct transport_news service(struct transport *transport,
                                     const struct pollfd watched[TRANSPORT_POLL_FDS])
{
    struct rbd_transport *rbd = rbd_of(transport);
    if (watched[0].revents)
        collect_io(rbd);
    if (watched[1].revents)
        collect_procedure(rbd);
    if (watched[2].revents)
        rbd->main_process_listens = quiesce_take_answer(&rbd->client.quiesce);
    return (struct transport_news){
        .loss = *rbd->loss.text ? rbd->loss.text : NULL,
        .ousting = *rbd->ousting.text ? rbd->ousting.text : NULL,
        .offered_size = rbd->found_size,
    };
}

static struct command *next_ended(struct transport *transport)
{
    return g_queue_pop_head(&rbd_of(transport)->ended);
}

static void announce_end(const struct transport *transport)
{
    lun_lock_announce_end(&((const struct rbd_transport *)transport)->client.ownership.local);
}

static void retire(struct transport *transport)
{
    struct rbd_transport *rbd = rbd_of(transport);
    close_fd(&rbd->client.ownership.local.fd); /* no other mount here should wait for the close */
    run_errand(rbd, client_close, CLOSE_PATIENCE_US, &(struct error){0});
}

static void release(struct transport *transport)
{
    struct error error;
    if (run_errand(rbd_of(transport), client_release, LAST_PATIENCE_US, &error) == 0)
        run_errand(rbd_of(transport), client_close, CLOSE_PATIENCE_US, &error);
    else
        log_warning("everything is durable, but the image may stay locked, so that another host "
                    "will need the option takeover: %s",
                    error.text);
}

static int save(struct transport *transport, struct parcel *state, struct error *error)
{
    struct rbd_transport *rbd = rbd_of(transport);
    disconnect(transport, "a restart was called off"); /* if that is ever heard */
    int result = run_errand(rbd, client_hand_over, LAST_PATIENCE_US, error);
    if (result == 0)
        client_save(&rbd->client, state);
    return result;
}

static const struct transport_operations operations = {
    .start = start,
    .prepare_wait = prepare_wait,
    .service = service,
    .next_ended = next_ended,
    .disconnect = disconnect,
    .announce_end = announce_end,
    .release = release,
    .save = save,
    .retire = retire,
};

static int new_transport(const struct transport_config *config, struct transport **transport,
                         struct error *error)
{
    struct rbd_transport *rbd = g_new0(struct rbd_transport, 1);
    *transport = &rbd->transport;
    rbd->main_process_listens = true;
    rbd->transport = (struct transport){
        .operations = &operations,
        .capabilities = {.write_unit = IMAGE_SECTOR_SIZE,
                         .max_write = MAX_WRITE,
                         .discards = true,
                         .writes_are_durable = true,
                         .writes_any_bytes = true},
        .path_count = 1,
        .advice = "see 'ceph health', and whether the pool is full",
    };
    int completion_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (completion_fd < 0)
        return fail_errno(error, "cannot create an eventfd");
    client_init(&rbd->client, config, completion_fd);
    return control_thread_init(&rbd->control, run_procedure, rbd, error);
}

int rbd_transport_open(const struct transport_config *config, struct transport **transport,
                       struct error *error)
{
    return new_transport(config, transport, error)
               ?: run_errand(rbd_of(*transport), client_begin, FIRST_PATIENCE_US, error);
}

int rbd_transport_inherit(const struct transport_config *config, struct parcel *state,
                          struct transport **transport, struct error *error)
{
    int result = new_transport(config, transport, error);
    if (result < 0)
        return result;
    client_inherit(&rbd_of(*transport)->client, state);
    return parcel_check(state, error)
               ?: run_errand(rbd_of(*transport), client_begin_inherited, FIRST_PATIENCE_US, error);
}
