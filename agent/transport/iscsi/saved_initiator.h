/* Our standing with a LUN, as a restart hands it over. No procedure may be running. */
#pragma once

#include "agent/transport/iscsi/initiator.h"

/* `strays` are those that the initiator has not been told of yet. */
void saved_initiator_put(const struct initiator *initiator, struct stray_commands strays,
                         bool is_connected, struct parcel *state);

/* It has been connected before, and has no session. `portal` is that of the old one's, or empty. */
struct initiator saved_initiator_take(const struct transport_config *config, struct parcel *state,
                                      const char **portal);
