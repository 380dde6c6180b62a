/* The volume's FUSE face: the LUN's file and the control file of agent/volume/channel.h. */
#pragma once

#include <fuse_lowlevel.h>

#include "agent/volume/disk.h"

/* The session's user data. The operations set the flags, for the event loop to act on. */
struct volume_files {
    struct disk *disk;
    const struct channel *channel;
    bool client_arrived, stop_asked;
};

extern const struct fuse_lowlevel_ops volume_files_operations;

disk_answer volume_files_answer;
