#include "agent/transport/open.h"

#include "agent/transport/iscsi/iscsi.h"
#include "agent/transport/rbd/rbd.h"

int transport_open(const struct transport_config *config, struct transport **transport,
                   struct mailbox_finding *mailbox, struct error *error)
{
    return config->options->source.kind == SOURCE_RBD
               ? rbd_transport_open(config, transport, error)
               : iscsi_transport_open(config, transport, mailbox, error);
}

int transport_inherit(const struct transport_config *config, struct parcel *state,
                      struct transport **transport, struct error *error)
{
    return config->options->source.kind == SOURCE_RBD
               ? rbd_transport_inherit(config, state, transport, error)
               : iscsi_transport_inherit(config, state, transport, error);
}
