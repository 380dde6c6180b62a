#include "agent/volume/polls.h"

#define INTERVAL_US US_PER_SECOND

/* Less than it takes to remove a LUN and add another. A batch in between would fail. */
#define INTERVAL_WITH_BATCHES_US (10 * US_PER_MS)

static void end_poll(struct job *job, uint64_t now)
{
    const struct polls *polls = job->owner;
    if (!job_is_done(job))
        health_note(polls->dispatch->health, EVENT_CONNECTION_LOST, job->command.problem.text, now);
}

static void send_if_older(struct polls *polls, uint64_t now, uint64_t interval_us)
{
    if (polls->job.in_flight || now < polls->job.started_us + interval_us)
        return;
    /* As a write, because a batch's flush may wait for it. */
    polls->job = job_new((struct command){.kind = COMMAND_POLL}, ROLE_WRITE, end_poll, polls);
    dispatch_start(polls->dispatch, &polls->job, now);
}

void poll_before_batch(struct polls *polls, uint64_t now)
{
    send_if_older(polls, now, INTERVAL_WITH_BATCHES_US);
}

void poll_when_due(struct polls *polls, uint64_t now, uint64_t *deadline_us)
{
    send_if_older(polls, now, INTERVAL_US);
    if (!polls->job.in_flight)
        *deadline_us = MIN(*deadline_us, polls->job.started_us + INTERVAL_US);
}
