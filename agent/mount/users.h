/* Which process uses a file system, found as fuser(1) does it. */
#pragma once

#include <sys/types.h>

/*
 * Another process that has a file, a mapping, its working directory or its root on either device,
 * or 0. It sees only its own PID namespace, and asks no file system for anything.
 */
pid_t users_find(dev_t first, dev_t second);
