#pragma once

#include <glib.h>
#include <stdbool.h>

#include "agent/control/protocol.h"
#include "cli/command.h"

/*
 * Parses the flags, which may be NULL, and leaves from `least` to `most` operands after argv[0].
 * Returns false after printing a usage error.
 */
bool parse_arguments(const struct command *command, const GOptionEntry *flags, int least, int most,
                     int *argc, char **argv);

/* For a command with one operand, -o and --json. */
bool parse_inquiry_arguments(const struct command *command, int *argc, char **argv, char ***lists,
                             gboolean *json);

/* As path_resolve(), for the mount that the command will wait for. */
char *resolve_mount_argument(const char *path);

/* As opposed to a configuration file. */
bool argument_is_source(const char *argument);

/* Runs a command that has a mount point as its only operand, and prints nothing when it works. */
int run_request(const struct command *command, enum request request, int argc, char **argv);
