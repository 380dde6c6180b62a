/* The volume's FUSE face: the LUN's file and the control file of agent/volume/channel.h. */
#pragma once

#include <fuse_lowlevel.h>

#include "agent/volume/delta_features.h"
#include "agent/volume/flush_watch.h"
#include "agent/volume/volume.h"

/* The session's user data. The operations set the flags, for the event loop to act on. */
struct volume_files {
    struct volume *volume;
    struct delta_features features;
    struct flush_watch flush_watch;
    const struct capabilities *lun;
    bool client_arrived, stop_asked;
};

/* Whether every request that was read has been answered. */
bool volume_files_are_idle(void);

/* Starts eBPF, as far as that is wanted. It needs no volume yet. Returns if there are barriers. */
bool volume_files_watch_device(struct volume_files *files, const struct binding *binding);

extern const struct fuse_lowlevel_ops volume_files_operations;
