/* What all commands share: sending again after BUSY, and ending the session after a reset. */
#include "agent/volume/disk_state.h"

#define RETRY_PAUSE_US (10 * US_PER_MS)
#define MAX_ABORTS 5 /* of a read, which then fails alone */

static void send_later(struct disk *disk, struct command *command)
{
    command->retry_us = now_us() + RETRY_PAUSE_US;
    command->retry_link = (GList){.data = command};
    g_queue_push_tail_link(&disk->retries, &command->retry_link);
}

void command_start(struct disk *disk, struct command *command)
{
    const struct order *order = &command->order;
    if (command != &disk->poll.command)
        stats_add(order->outgoing ? &disk->stats->sent_bytes : &disk->stats->fetched_bytes,
                  order->length);
    command->aborts = 0;
    disk->commands++;
    if (disk->recheck_due)
        send_later(disk, command);
    else
        session_submit(disk->link.session, &command->order);
}

/* In a lost session, this is how the waiting ones come to their end. */
void commands_retry(struct disk *disk, uint64_t now, uint64_t *deadline_us)
{
    disk->recheck_due &= link_is_up(&disk->link);
    while (disk->retries.head && !disk->recheck_due) {
        struct command *command = disk->retries.head->data;
        if (now < command->retry_us && link_is_up(&disk->link)) {
            wake_by(deadline_us, command->retry_us);
            return;
        }
        g_queue_pop_head_link(&disk->retries);
        session_submit(disk->link.session, &command->order);
    }
}

static bool ends_session(const struct disk *disk, const struct order *order)
{
    bool lun_is_gone = order->lun == disk->lun.number && order->outcome == OUTCOME_UNSUPPORTED &&
                       order->answer.sense_code == SENSE_NO_SUCH_LUN;
    return order_needs_new_session(order) || order->outcome == OUTCOME_CONFLICT || lun_is_gone;
}

static bool goes_again(struct command *command)
{
    const struct order *order = &command->order;
    if (order->outcome == OUTCOME_ABORTED && !order_needs_new_session(order))
        return ++command->aborts <= MAX_ABORTS;
    return order->outcome == OUTCOME_RETRY || order->outcome == OUTCOME_LUNS_CHANGED;
}

void commands_collect(struct disk *disk)
{
    struct session *session = disk->link.session;
    for (struct order *order; (order = session_next_ended(session));) {
        struct command *command = (struct command *)order;
        disk->recheck_due |= order->outcome == OUTCOME_LUNS_CHANGED;
        if (goes_again(command)) {
            send_later(disk, command);
            continue;
        }

        if (order->outcome == OUTCOME_LOST && order->outgoing)
            *(order->lun == disk->lun.number ? &disk->link.stray_writes : &disk->link.stray_batch) =
                true;
        if (ends_session(disk, order)) {
            /* A new login checks the LUN, reserves it again and replays. */
            session_drop(session, order_problem(order));
            order->outcome = OUTCOME_LOST;
        }
        disk->commands--;
        command->end(disk, command);
    }
}
