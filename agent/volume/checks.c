#include "agent/volume/checks.h"

#include <inttypes.h>

#define READ_RETRIES 2

static void start(struct checks *checks, struct command command, job_end *end, uint64_t now)
{
    checks->job = job_new(command, ROLE_CHECK, end, checks);
    if (command.kind == COMMAND_READ)
        checks->job.retries = READ_RETRIES;
    dispatch_start(checks->dispatch, &checks->job, now);
}

/* With no reason, it has passed. */
static void conclude(struct checks *checks, const char *reason, uint64_t now)
{
    health_note(checks->health, reason ? EVENT_STEP_FAILED : EVENT_STEP_DONE, reason, now);
}

static void end_step(struct job *job, uint64_t now)
{
    struct checks *checks = job->owner;
    if (job->command.result == RESULT_OUSTED) {
        health_note(checks->health, EVENT_OUSTED, job->command.problem.text, now);
        return;
    }
    if (job_is_done(job) && job->command.kind == COMMAND_FENCE)
        mailbox_adopt(checks->mailbox, &checks->search.finding, now);
    conclude(checks, job_is_done(job) ? NULL : job->command.problem.text, now);
}

static void end_mailbox_check(struct job *job, uint64_t now)
{
    struct checks *checks = job->owner;
    struct error why_not;
    conclude(checks, mailbox_is_in_place(checks->mailbox, job, &why_not) ? NULL : why_not.text,
             now);
}

static job_end end_sample;

static void read_next_sample(struct checks *checks, uint64_t now)
{
    uint32_t unit = dispatch_lun(checks->dispatch)->write_unit;
    while (checks->next_sample < SAMPLE_COUNT) {
        const struct sample *sample = &checks->selected[checks->next_sample++];
        if (sample->length == 0)
            continue;
        uint64_t offset = round_down(sample->offset, unit);
        uint64_t length = round_up(sample->offset + sample->length, unit) - offset;
        start(
            checks,
            (struct command){
                .kind = COMMAND_READ, .offset = offset, .length = length, .data = checks->sectors},
            end_sample, now);
        return;
    }
    if (checks->includes_mailbox && mailbox_is_found(checks->mailbox))
        start(checks, (struct command){.kind = COMMAND_MAILBOX_STATUS, .data = &checks->status},
              end_mailbox_check, now);
    else
        conclude(checks, NULL, now);
}

/* One bad block must not cost the volume, as long as the UUID can be read. */
static bool forgive_unreadable(struct checks *checks, const struct job *job)
{
    uint64_t block = round_down(job->command.offset, VOLUME_BLOCK);
    if (job->command.result != RESULT_FAILED || checks->next_sample - 1 == SAMPLE_UUID ||
        (checks->unreadable_block != UINT64_MAX && checks->unreadable_block != block))
        return false;
    checks->unreadable_block = block;
    return true;
}

static void end_sample(struct job *job, uint64_t now)
{
    struct checks *checks = job->owner;
    const struct sample *sample = &checks->selected[checks->next_sample - 1];
    const uint8_t *content = checks->sectors + (sample->offset - job->command.offset);
    struct error reason;
    if (job_is_done(job) ? sample_matches(sample, content) : forgive_unreadable(checks, job)) {
        read_next_sample(checks, now);
        return;
    }
    if (job_is_done(job))
        error_set(&reason,
                  "a different LUN answers at %s, or an older copy: it lacks what was stored at "
                  "byte %" PRIu64,
                  checks->source, sample->offset);
    else
        error_set(&reason, "cannot read byte %" PRIu64 " of the LUN: %s", sample->offset,
                  job->command.problem.text);
    conclude(checks, reason.text, now);
}

/* If the reservation has gone since the path's last check, all paths are asked again first. */
static struct route route_of(const struct health *health)
{
    const struct paths *paths = &health->paths;
    return (struct route){paths->current, paths->each[paths->current].shows_reservation};
}

void checks_start(struct checks *checks, enum health_action step, uint64_t now)
{
    switch (step) {
    case ACTION_CONNECT:
        start(checks, (struct command){.kind = COMMAND_CONNECT, .route = route_of(checks->health)},
              end_step, now);
        break;
    case ACTION_RESERVE:
        start(checks, (struct command){.kind = COMMAND_RESERVE}, end_step, now);
        break;
    case ACTION_FENCE:
        checks->search.history = checks->mailbox->history;
        start(checks, (struct command){.kind = COMMAND_FENCE, .data = &checks->search}, end_step,
              now);
        break;
    case ACTION_RECHECK:
        start(checks, (struct command){.kind = COMMAND_RECHECK}, end_step, now);
        break;
    case ACTION_VERIFY:
    case ACTION_REVERIFY:
        samples_select(checks->samples, checks->queue, checks->selected);
        checks->next_sample = 0;
        checks->unreadable_block = UINT64_MAX;
        checks->includes_mailbox = step == ACTION_REVERIFY;
        read_next_sample(checks, now);
        break;
    default:
        g_assert_not_reached();
    }
}
