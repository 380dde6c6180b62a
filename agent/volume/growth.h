/* Taking up a LUN's new size, when the operator asks for that. */
#pragma once

#include "agent/volume/channel.h"
#include "agent/volume/dispatch.h"
#include "agent/volume/request.h"

struct growth {
    struct dispatch *dispatch;
    struct channel *channel;

    GQueue waiting;
    struct job job;
};

void growth_submit(struct growth *growth, struct request *request);
void growth_send(struct growth *growth, uint64_t now);

/* As requests_fail(). */
uint64_t growth_fail(struct growth *growth, uint64_t limit_us);
