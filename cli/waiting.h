/*
 * A command may wait as long as I/O does, but not in silence. A thread of its own says on standard
 * error what is wrong, because the command may be waiting inside a system call.
 */
#pragma once

void waiting_start(void);

/* Names the mount that the command is about. Without one, any that is unhealthy may be the cause.
 */
void waiting_set_mount(const char *mountpoint);

/* For a command that goes on by design, once it has got going. */
void waiting_end(void);
