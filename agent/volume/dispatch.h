/*
 * The commands in flight. It starts one again while the target is busy, holds it back while the LUN
 * is in doubt, and tells health what the transport has to say.
 */
#pragma once

#include "agent/transport/transport.h"
#include "agent/volume/health.h"
#include "common/stats.h"

enum job_role {
    ROLE_READ,  /* and whatever else a replay need not wait for */
    ROLE_WRITE, /* it has pieces, or a flush depends on it */
    ROLE_CHECK, /* a step that health has asked for, and so is never held back */
};

struct job;

/* The result is done, failed, lost or ousted. It may start the same job again. */
typedef void job_end(struct job *job, uint64_t now);

/* A command, from its first start to its last end. */
struct job {
    struct command command; /* first, so that an ended command leads here */
    enum job_role role;
    job_end *end;
    void *owner;
    unsigned retries; /* after a failure, where a passing one would be taken for an answer */

    /* Dispatch's own. */
    GList in_flight_link, waiting_link;
    uint64_t number; /* in the debug log */
    uint64_t started_us, retry_us;
    unsigned aborts;
    bool in_flight;
};

static inline struct job job_new(struct command command, enum job_role role, job_end *end,
                                 void *owner)
{
    return (struct job){.command = command, .role = role, .end = end, .owner = owner};
}

struct dispatch {
    struct transport *transport;
    struct health *health;

    GQueue in_flight; /* oldest first */
    GQueue retrying;  /* of those, the ones that wait for their time */
    GQueue held;      /* and for the LUN to be checked */
    unsigned write_jobs;
    uint64_t started;
    uint64_t heard_us;
};

void dispatch_start(struct dispatch *dispatch, struct job *job, uint64_t now);

/* Starts again what has waited long enough. Without a connection, it ends as lost. */
void dispatch_resume(struct dispatch *dispatch, uint64_t now, uint64_t *deadline_us);

/* Lets the transport work, and ends the jobs that it has finished. Returns its news. */
struct transport_news dispatch_service(struct dispatch *dispatch,
                                       const struct pollfd watched[TRANSPORT_POLL_FDS],
                                       uint64_t now);

/* Starts the checks of paths that health asks for. Their findings go to it as they come. */
void dispatch_check_paths(struct dispatch *dispatch, uint64_t now, uint64_t *deadline_us);

/* Fills in the part that is about commands. */
struct health_load dispatch_load(const struct dispatch *dispatch);

static inline const struct capabilities *dispatch_lun(const struct dispatch *dispatch)
{
    return &dispatch->transport->capabilities;
}

static inline bool job_is_done(const struct job *job)
{
    return job->command.result == RESULT_DONE;
}

/* Tells health of a job that was to change the LUN and has not succeeded. */
void dispatch_note_write_failure(struct dispatch *dispatch, const struct job *job, uint64_t now);
