/*
 * The volumes' part in a restart. They talk to each other directly, so that no other process ever
 * holds their /dev/fuse: one that did could wait for its own I/O as it died.
 *
 *   its client           the old volume            the new volume          its client
 *                                                  "prepared"       ───►
 *   "pause"      ───►    answers all, flushes
 *                ◄───    "paused"   "state" ───►   logs in
 *                                           ◄───   "logged in"
 *                                                  verifies, reserves
 *                                                  "ready"          ───►
 *   "retire"     ───►    "go"               ───►   serves
 *                ◄───    "retired", and exits
 *
 * Only "go" lets the new one read a request or write to the LUN, and the old one does neither once
 * it has said that. It carries on if its client closes the socket in place of "retire", or if "go"
 * finds nobody.
 */
#pragma once

#include "fuse/volume_loop.h"

/* For the old one, when its link is readable. Returns if it is to carry on: false without a link.
 */
bool volume_hand_over(struct volume_loop *loop, int link_fd);

/* For the new one: before it logs in, and after. The second returns once it may serve. */
int volume_await_state(int link_fd, int old_fd, struct parcel **state, struct error *error);
int volume_take_over(struct volume_loop *loop, struct parcel *state, int link_fd, int old_fd,
                     struct error *error);
