/* The mailbox: one FUSE file, whose writes are messages and whose content is the status page. */
#pragma once

#include "common/error.h"
#include "target/receiver.h"

struct mailbox_file;

/* Mounts on `path`, which is created if missing. What a killed bass-target left is cleared. */
int mailbox_file_mount(const char *path, struct receiver *receiver, struct mailbox_file **file,
                       struct error *error);

/* Readable when mailbox_file_serve() has something to do. */
int mailbox_file_fd(const struct mailbox_file *file);

/* Carries out one request, if one is waiting. */
int mailbox_file_serve(struct mailbox_file *file);

/* False once somebody else has unmounted it. */
bool mailbox_file_is_mounted(const struct mailbox_file *file);

void mailbox_file_unmount(struct mailbox_file *file);
