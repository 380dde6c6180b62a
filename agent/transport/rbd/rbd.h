/* The transport to an image of Ceph RBD. open.h describes the calls. */
#pragma once

#include "agent/transport/config.h"

int rbd_transport_open(const struct transport_config *config, struct transport **transport,
                       struct error *error);
int rbd_transport_inherit(const struct transport_config *config, struct parcel *state,
                          struct transport **transport, struct error *error);
