/* The transport to an iSCSI LUN, and to the mailbox LUN beside it. */
#pragma once

#include "agent/config/options.h"
#include "agent/handover/parcel.h"
#include "agent/transport/transport.h"
#include "common/stats.h"

struct iscsi_config {
    const struct options *options;
    struct feature *reservation;  /* kept up to date */
    uint64_t command_deadline_us; /* for the commands that it sends on its own account */
    bool inspecting;              /* only look: lock, reserve and write nothing */
};

/* Waits for the first connection, and the first search. The transport lasts as long as the process.
 */
int iscsi_transport_open(const struct iscsi_config *config, struct transport **transport,
                         struct mailbox_finding *mailbox, struct error *error);

/*
 * For a restart. The new transport shares the old one's locks and reservation key, so to the target
 * it is the same mount after a reconnect. Inheriting waits only for what COMMAND_CONNECT does.
 */
void iscsi_transport_save(struct transport *transport, struct parcel *state);
int iscsi_transport_inherit(const struct iscsi_config *config, struct parcel *state,
                            struct transport **transport, struct error *error);
