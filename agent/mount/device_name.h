/*
 * The stable name of an attached LUN: a link in /dev/bass to its loop device. udev is told of it
 * too, which makes it a device unit of systemd's.
 */
#pragma once

#include <stdbool.h>

#include "agent/mount/loop.h"
#include "common/error.h"

const char *device_directory(void);

/* Whether a normalized path has the form of a stable name. Does no I/O. */
bool device_name_is_path(const char *path);

/* The stable name that leads to this loop device, or NULL. The caller frees it. */
char *device_name_find(const char *loop_path);

/* Both need the lock of the name's slot. `run_fd` is the run directory. */
int device_name_publish(const char *path, const struct loop *loop, int run_fd, struct error *error);
void device_name_withdraw(const char *path, struct loop_id id, int run_fd);

/* For a loop device that has just been set up: a killed bassd's name must not lead to it. */
void device_name_drop_stale(const struct loop *loop);
