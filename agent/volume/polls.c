/*
 * Asking the data LUN whether it is still ours. tgt announces a new LUN only on its others, so a
 * disk that has taken the number of ours, or of the mailbox, would take our writes in silence.
 * The first lacks our reservation, and the second makes this question meet the announcement.
 */
#include "agent/volume/disk_state.h"

#define INTERVAL_US US_PER_SECOND

/* Less than it takes to remove a LUN and add another. A batch in between would fail. */
#define INTERVAL_WITH_BATCHES_US (10 * US_PER_MS)

static void end_poll(struct disk *disk, struct command *command)
{
    struct poll *poll = &disk->poll;
    poll->in_flight = false;
    bool is_ours = command->order.outcome == OUTCOME_GOOD &&
                   reservation_holder(&poll->reply) == disk->link.claim.key;
    if (disk->link.reserved && !is_ours)
        session_drop(disk->link.session, "the target no longer shows our reservation");
    if (poll->holds_flush)
        flush_end(disk, true);
    poll->holds_flush = false;
}

static void send_if_older(struct disk *disk, uint64_t now, uint64_t interval_us)
{
    struct poll *poll = &disk->poll;
    if (poll->in_flight || now < poll->sent_us + interval_us)
        return;
    *poll = (struct poll){.in_flight = true, .sent_us = now, .command.end = end_poll};
    poll->command.order = disk->link.reserved ? reservation_order(disk->lun.number, &poll->reply)
                                              : order_test_ready(&disk->lun);
    command_start(disk, &poll->command);
}

void poll_before_batch(struct disk *disk, uint64_t now)
{
    send_if_older(disk, now, INTERVAL_WITH_BATCHES_US);
}

void poll_when_due(struct disk *disk, uint64_t now, uint64_t *deadline_us)
{
    /* Behind a batch, it would only put off the end of that batch's flush. */
    if (disk->config.inspecting || disk->ending || disk->batch.in_flight)
        return;
    send_if_older(disk, now, INTERVAL_US);
    if (!disk->poll.in_flight)
        wake_by(deadline_us, disk->poll.sent_us + INTERVAL_US);
}
