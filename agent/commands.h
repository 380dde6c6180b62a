/* The requests that do I/O. The main thread carries them out, one at a time. */
#pragma once

#include "agent/control/server.h"
#include "agent/status.h"

/* What they act on. Each part keeps its own state. */
struct parts {
    const struct options *options;
    bool attached;         /* a LUN as a block device, with nothing mounted by us */
    struct device *device; /* NULL over a directory */
    struct file_system *fs;
    struct visible *visible;
    struct freeze *freeze;
    struct remount *remount;
    struct status *status;
};

/* A request to stop succeeds if nothing stands in its way: the caller then ends the mount. */
int command_run(const struct parts *parts, const struct job *job, json_object **result,
                struct error *error);
