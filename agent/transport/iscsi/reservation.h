/* A persistent reservation of type Write Exclusive: others may read the LUN, and no more. */
#pragma once

#include "agent/transport/iscsi/session.h"
#include "common/error.h"

struct reservation {
    uint64_t holder; /* the key that holds the LUN, or 0 */
    bool registered; /* whether the key that was asked about is */
    bool untouched;  /* nobody has registered since the target started */
};

/* -EOPNOTSUPP if the target has no persistent reservations. */
int reservation_read(struct session *session, int lun, uint64_t key,
                     struct reservation *reservation, struct error *error);

/* The same question as a command, for the holder alone. */
struct reservation_reply {
    uint8_t bytes[24];
};

struct scsi_command reservation_command(int lun, struct reservation_reply *reply);
uint64_t reservation_holder(const struct reservation_reply *reply);

/* The holder's initiator name, for the caller to free; NULL if the target does not tell. */
char *reservation_holder_name(struct session *session, int lun);

/* Takes the LUN from `holder`, which may be 0 or our own key. -EBUSY if another was quicker. */
int reservation_take(struct session *session, int lun, uint64_t key, uint64_t holder,
                     struct error *error);

bool reservation_release(struct session *session, int lun, uint64_t key);
