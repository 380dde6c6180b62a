/* Open directories. */
#pragma once

#include "fuse/overlay/state.h"

/* Closes those that the kernel did not, once the connection has ended. */
void directories_close_all(struct overlay *overlay);
