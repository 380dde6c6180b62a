/* What a check of one path finds. It uses a connection of its own, and changes nothing. */
#pragma once

#include <stdbool.h>

#include "common/error.h"
#include "common/path_state.h"

/* A clone has the LUN's serial and may have all its content, but never this mount's reservation. */
enum reservation_sight {
    RESERVATION_NOT_ASKED,
    RESERVATION_SHOWN,
    RESERVATION_MISSING,
};

struct path_finding {
    unsigned path;
    enum path_state state; /* foreign only for a LUN that does not even claim to be ours */
    enum path_preference preference;
    enum reservation_sight reservation;
    struct error problem; /* unless it is ready and shows the reservation */
};
