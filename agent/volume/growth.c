#include "agent/volume/growth.h"

#include <errno.h>

void growth_submit(struct growth *growth, struct request *request)
{
    requests_add(&growth->waiting, request);
}

static void end_resize(struct job *job, uint64_t now)
{
    (void)now;
    struct growth *growth = job->owner;
    struct request *request = requests_first(&growth->waiting);
    request->started = false;
    if (job->command.result == RESULT_LOST && request->reply)
        return;
    growth->channel->size = dispatch_lun(growth->dispatch)->size;
    if (!job_is_done(job))
        growth->channel->grow_error = job->command.problem;
    requests_finish(&growth->waiting, request, job_is_done(job) ? 0 : -EIO);
}

void growth_send(struct growth *growth, uint64_t now)
{
    struct request *request = requests_first(&growth->waiting);
    if (!request || request->started)
        return;
    request->started = true;
    growth->job = job_new((struct command){.kind = COMMAND_RESIZE}, ROLE_READ, end_resize, growth);
    dispatch_start(growth->dispatch, &growth->job, now);
}

uint64_t growth_fail(struct growth *growth, uint64_t limit_us)
{
    return requests_fail(&growth->waiting, limit_us);
}
