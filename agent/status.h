/* What a running mount says about itself. It comes from memory, so it never waits for I/O. */
#pragma once

#include "agent/control/protocol.h"
#include "agent/freeze.h"
#include "agent/remount.h"

struct status;

/* The control thread reads all this. Of the first five, nothing may change once it runs. */
struct status_config {
    const struct options *options;
    const char *option_list; /* as given to -o, or NULL */
    uint64_t started_us;     /* of the mount, whatever restarts it has had */
    const struct record *record;
    const GPtrArray *warnings;
    const struct stats *stats;
    struct file_system *fs;
    struct visible *visible;
    const struct freeze *freeze;
    const struct remount *remount;
};

struct status *status_new(const struct status_config *config);
void status_free(struct status *status);

/* While it is set, the next user of the mount point or the device waits for us to end. */
void status_set_stopping(struct status *status, bool stopping);

/* Both may come from any thread. The second is a server_answer. */
json_object *status_report(const struct status *status);
json_object *status_answer(enum request request, void *status);
