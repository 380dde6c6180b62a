/* What each kind of transport is made from. */
#pragma once

#include "agent/config/options.h"
#include "agent/handover/parcel.h"
#include "agent/transport/transport.h"
#include "common/stats.h"

struct transport_config {
    const struct options *options;
    struct feature *reservation;  /* kept up to date */
    uint64_t command_deadline_us; /* for the commands that it sends on its own account */
    bool inspecting;              /* only look: lock, reserve and write nothing */
    int quiesce_fd;               /* see common/quiesce.h */
};
