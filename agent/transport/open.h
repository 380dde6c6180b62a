/* Making the transport that a source asks for. It lasts as long as the process. */
#pragma once

#include "agent/transport/config.h"

/* Waits for the first connection, and the first search for a mailbox. */
int transport_open(const struct transport_config *config, struct transport **transport,
                   struct mailbox_finding *mailbox, struct error *error);

/*
 * For a restart, from what the old transport has saved. The new one shares its locks and its key,
 * so to the target it is the same mount after a reconnect. This waits only for what COMMAND_CONNECT
 * does.
 */
int transport_inherit(const struct transport_config *config, struct parcel *state,
                      struct transport **transport, struct error *error);
