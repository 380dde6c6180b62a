/*
 * The old bassd's side of a restart; instance_inherit() is the new one's. Under rule 14:
 *
 *   the old one                                   the new one
 *   "offer": options and descriptors     ───►     starts its volume, its threads and eBPF
 *                                        ◄───     "prepared"
 *   pauses the overlay, then the volume           its volume reconnects
 *   "state": the overlay's tables        ───►     rebuilds them
 *                                        ◄───     "ready"
 *   retires its volume
 *   ─ ─ ─ ─ ─ ─ ─ ─ until here, the old one can carry on ─ ─ ─ ─ ─ ─ ─ ─
 *   "commit": counters, waiting callers  ───►     reads requests
 *   answers bassctl, and exits           ◄───     "serving"
 */
#pragma once

#include "agent/commands.h"
#include "agent/instance.h"
#include "agent/watchdog.h"

/* A running mount, as its main thread has it. */
struct service {
    const struct instance_config *instance;
    const struct parts *parts;
    const struct slot *slot;
    struct server *server;
    struct watchdog *watchdog;
    int signal_fd;
};

/* Returns only if it has failed, with the mount going on as before. */
int restart_hand_over(const struct service *service, const struct job *job, struct error *error);
