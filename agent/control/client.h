/* Talking to the bassd of a mount point, which is given as path_resolve() returns it. */
#pragma once

#include "agent/control/protocol.h"
#include "agent/control/registry.h"

/* How long a request that needs no I/O may take. */
#define CONTROL_PATIENCE_US 3000000

/* Sends the request and returns the connection; -ENOTCONN if no bassd listens. */
int control_send(const struct slot *slot, enum request request, struct error *error);

/* Sends the request and waits for the reply. With no bassd there, the error says what is. */
int control_call(const char *mountpoint, enum request request, uint64_t deadline_us,
                 json_object **result, struct error *error);

/* The same for a freeze, which ends by itself after the time unless that is REQUEST_NO_LIMIT. */
int control_freeze(const char *mountpoint, uint64_t limit_us, struct error *error);

/* The same for REQUEST_CACHE. The caller closes the root, which keeps the file system in use. */
int control_open_cache(const char *mountpoint, json_object **result, int *root_fd,
                       struct error *error);

/* The same for a keep or a drop. */
int control_call_with_extents(const char *mountpoint, enum request request,
                              const struct request_extents *extents, json_object **result,
                              struct error *error);

/* The same for a restart. */
int control_restart(const char *mountpoint, const struct restart_request *request,
                    json_object **result, struct error *error);

/* The status of a mount in any state, dead too, in bounded time. -ENOENT if there is none. */
int control_status(const char *mountpoint, json_object **status, struct error *error);

/* An array with the status of every mount and attached LUN, in the same time as for one. */
int control_status_of_all(json_object **statuses, struct error *error);
