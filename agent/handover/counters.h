/* A mount's counters across a restart, so that none of them runs backwards. */
#pragma once

#include "agent/handover/parcel.h"
#include "common/stats.h"

void counters_save(struct stats *stats, struct parcel *parcel);

/* Adds them to what this process has counted. Those that only one release has are left out. */
void counters_restore(struct stats *stats, struct parcel *parcel);
