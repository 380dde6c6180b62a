/* The transport to an iSCSI LUN, and to the mailbox LUN beside it. open.h describes the calls. */
#pragma once

#include "agent/transport/config.h"

int iscsi_transport_open(const struct transport_config *config, struct transport **transport,
                         struct mailbox_finding *mailbox, struct error *error);
int iscsi_transport_inherit(const struct transport_config *config, struct parcel *state,
                            struct transport **transport, struct error *error);
