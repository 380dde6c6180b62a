#include "agent/transport/iscsi/saved_initiator.h"

void saved_initiator_put(const struct initiator *initiator, struct stray_commands strays,
                         bool is_connected, struct parcel *state)
{
    const char *portal = options_path_portal(initiator->config.options, initiator->path);
    parcel_put_text(state, "iscsi.portal", is_connected ? portal : "");
    parcel_put_fd(state, "iscsi.key-file", initiator->lock.fd);
    parcel_put_fd(state, "iscsi.identity-file", initiator->lock.identity_fd);
    parcel_put_number(state, "iscsi.key", initiator->lock.key);
    parcel_put_number(state, "iscsi.reserved", initiator->reserved);
    parcel_put_number(state, "iscsi.size", initiator->lun.size);
    parcel_put_number(state, "iscsi.sector-size", initiator->lun.sector_size);
    parcel_put_number(state, "iscsi.name-hash", initiator->lun.name_hash);
    parcel_put_number(state, "iscsi.mailbox", initiator->mailbox.number);
    parcel_put_number(state, "iscsi.stray-writes", initiator->strays.writes || strays.writes);
    parcel_put_number(state, "iscsi.stray-batch", initiator->strays.batch || strays.batch);
    parcel_put_number(state, "iscsi.stray-port", initiator->stray_port_hash);
}

struct initiator saved_initiator_take(const struct transport_config *config, struct parcel *state,
                                      const char **portal)
{
    *portal = parcel_text(state, "iscsi.portal");
    return (struct initiator){
        .config = *config,
        .lock.fd = parcel_take_fd(state, "iscsi.key-file"),
        .lock.identity_fd = parcel_take_fd(state, "iscsi.identity-file"),
        .lock.key = parcel_number(state, "iscsi.key"),
        .reserved = parcel_number(state, "iscsi.reserved"),
        .lun.size = parcel_number(state, "iscsi.size"),
        .lun.sector_size = parcel_number(state, "iscsi.sector-size"),
        .lun.name_hash = parcel_number(state, "iscsi.name-hash"),
        .mailbox.number = (int)parcel_number(state, "iscsi.mailbox"),
        .strays.writes = parcel_number(state, "iscsi.stray-writes"),
        .strays.batch = parcel_number(state, "iscsi.stray-batch"),
        .stray_port_hash = parcel_number(state, "iscsi.stray-port"),
        .established = true,
    };
}
