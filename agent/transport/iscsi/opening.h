/* A mount's first connection, by whichever path may be trusted. It waits on the network. */
#pragma once

#include "agent/transport/iscsi/initiator.h"
#include "agent/transport/iscsi/path_checks.h"

/* Checks of paths that have not answered may still be under way when it returns. */
int open_first_path(struct initiator *initiator, struct path_checks *checks,
                    struct mailbox_finding *mailbox, struct error *error);

/*
 * After a restart: only what COMMAND_CONNECT does. `portal` is the one by which the old volume is
 * still connected, or empty.
 */
int reopen_first_path(struct initiator *initiator, struct path_checks *checks, const char *portal,
                      struct error *error);
