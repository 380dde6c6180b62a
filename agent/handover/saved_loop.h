/* A loop device, or none, in a parcel. */
#pragma once

#include "agent/handover/parcel.h"
#include "agent/mount/loop.h"

void saved_loop_put(struct parcel *parcel, const char *name, const struct loop *loop);
struct loop saved_loop_take(struct parcel *parcel, const char *name);
