/*
 * A storage host behind a network, as a transport. Each command takes its own time there and back,
 * so that any can overtake another. Messages go to the real receiver.
 */
#pragma once

#include "agent/transport/transport.h"
#include "target/receiver.h"
#include "tests/sim/disk.h"
#include "tests/sim/portals.h"

/* The fields without a comment of their own are for the faults to set. */
struct host {
    struct transport transport;
    struct disk disk;  /* the volume's own */
    struct disk other; /* a clone, an older copy or a stranger */
    struct disk *under_lun, *under_mailbox;
    struct portals portals;

    uint32_t max_delay_us;
    unsigned commands_to_refuse, messages_to_garble;
    uint64_t unreachable_until_us, mailbox_hung_until_us;
    bool loses_next_answer; /* to a batch with a flush, by the end of the connection */
    bool is_taken_over, has_had_bad_block;

    /* The host's own. */
    struct store mailbox_store; /* passes all on to `under_mailbox` */
    struct receiver *receiver;  /* NULL while bass-target does not run */
    uint16_t newest_version;    /* of that bass-target */
    uint64_t instances;
    bool is_connected, is_reserved, has_changed;
    GQueue flights, ended;
};

void host_init(struct host *host, const uint8_t *content, struct capabilities capabilities,
               unsigned path_count);
void host_clear(struct host *host);

/* The one that the connection, or the last try for one, goes through. */
static inline struct portal *host_portal(struct host *host)
{
    return &host->portals.each[host->portals.in_use];
}

/* What the first connection finds. */
struct mailbox_finding host_first_mailbox(struct host *host);

/* Carries out what has arrived by now. */
void host_advance(struct host *host);

/* Commands on their way may still be carried out, much later. */
void host_cut_connection(struct host *host);
void host_cut_power(struct host *host);

void host_start_mailbox(struct host *host);
void host_kill_mailbox(struct host *host);

/* As a unit attention: commands are turned down until the volume has heard of it. */
void host_announce_change(struct host *host);

/* Whether nothing is on its way, not even of an older connection. */
bool host_is_idle(const struct host *host);
