/* The mailbox: one FUSE file, whose writes are messages and whose content is the status page. */
#pragma once

#include "common/error.h"
#include "target/receiver.h"

struct mailbox_file;

/* Mounts on `path`, which is created if missing. What a killed bass-target left is cleared. */
int mailbox_file_mount(const char *path, struct receiver *receiver, struct mailbox_file **file,
                       struct error *error);

/* Serves until `stop_fd` is readable or the file is unmounted. */
int mailbox_file_serve(struct mailbox_file *file, int stop_fd);

void mailbox_file_unmount(struct mailbox_file *file);
