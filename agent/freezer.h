/*
 * A frozen file system stays frozen when whoever froze it dies, and our own threads may be waiting
 * for it unkillably. So a small process of its own, the freezer, freezes it. It thaws it again when
 * told to, at a deadline, or when bassd dies.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Returns the freezer's pid once the file system is frozen, or a negative errno. */
pid_t freezer_start(int root_fd, uint64_t deadline_us);

/* Waits for the freezer to end, and returns whether it thawed the file system. */
bool freezer_stop(pid_t freezer);

/* The program. Its argument is the deadline, and its standard input the lower root. */
int freezer_main(const char *argument);
