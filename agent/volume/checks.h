/*
 * The steps that health asks for before it trusts a LUN again, after a reconnect or a change of
 * LUNs. One runs at a time, and tells health how it has ended.
 */
#pragma once

#include "agent/volume/mailbox.h"
#include "agent/volume/samples.h"

struct checks {
    struct dispatch *dispatch;
    struct health *health;
    struct volume_mailbox *mailbox;
    const struct samples *samples;
    const struct queue *queue;
    const char *source; /* for messages */

    struct job job;
    struct mailbox_search search;
    struct wire_status status;

    /* While the samples are read. */
    struct sample selected[SAMPLE_COUNT];
    int next_sample;
    uint64_t unreadable_block; /* UINT64_MAX if there has been none */
    bool includes_mailbox;
    uint8_t sectors[2 * VOLUME_BLOCK];
};

void checks_start(struct checks *checks, enum health_action step, uint64_t now);
