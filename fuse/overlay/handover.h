/*
 * The overlay's part in a restart, after overlay_offer() and overlay_inherit(). In order:
 *
 *   the old process              the new one
 *   overlay_catch_up()
 *   overlay_quiesce()
 *   overlay_save()       ───►    overlay_restore()
 *   overlay_carry_on()    or     overlay_take_over()
 *
 * The volume is paused for the third step, so that does no I/O. For the main thread.
 */
#pragma once

#include "fuse/overlay/overlay.h"

/* Drains what is held now, while programs still run, so that less is left for their pause. */
int overlay_catch_up(struct overlay *overlay, uint64_t deadline_us, struct error *error);

/* Stops reading requests, answers all that were read, and drains. Carry on after a failure too. */
int overlay_quiesce(struct overlay *overlay, uint64_t deadline_us, struct error *error);
void overlay_carry_on(struct overlay *overlay);

void overlay_save(struct overlay *overlay, struct parcel *state);
void overlay_restore(struct overlay *overlay, struct parcel *state);

/* Looks at the open files again, and starts reading requests. */
void overlay_take_over(struct overlay *overlay);
