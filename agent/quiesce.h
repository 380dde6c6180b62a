/* Holding the mount still while Ceph takes a snapshot. For the main thread. */
#pragma once

#include "agent/commands.h"

struct quiescence {
    const struct parts *parts;
    int fd;          /* see common/quiesce.h; negative if no request can come */
    bool has_frozen; /* and not somebody else, who would also thaw */
};

struct quiescence quiescence_new(const struct parts *parts);

/* Call it when `fd` is readable. */
void quiescence_serve(struct quiescence *quiescence);

/* While it does, other requests should wait: they would be refused, or would thaw too early. */
bool quiescence_holds(struct quiescence *quiescence);
