/* What bassctl's commands share. Each is one file, and one line of the table in main.c. */
#pragma once

#include <stdbool.h>

#include "common/error.h"

#define EXIT_USAGE 2

struct command {
    const char *name;
    const char *arguments;
    const char *summary;
    const char *details; /* for the help: options and examples */
    /* argv[0] is the name. Returns the exit status. */
    int (*run)(int argc, char **argv);
    bool becomes_program; /* whose name and arguments follow */
};

extern const struct command mount_command, umount_command, flush_command, status_command,
    stats_command, check_command, attach_command, detach_command, freeze_command, thaw_command,
    grow_command, probe_command, discover_command, cache_command, add_command, restart_command,
    set_command, reload_command, run_command;

/* Each prints one line on standard error, and returns the exit status for it. */
int report(const struct error *error);
int usage_error(const struct command *command, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
