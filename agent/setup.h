/* What every bassd does to its own process and to its options, before it makes an instance. */
#pragma once

#include "agent/instance.h"

/* Lifts limits, completes the options, resolves their paths and leaves the working directory. */
int setup_process_and_paths(const struct instance_config *config, struct error *error);

/* Refuses the limits that remain if a mount could not live with them, and warns of the others. */
int setup_check_limits(const struct instance_config *config, struct error *error);

/* Keeps in mind what a restart passes on, before the instance adds to it. */
void setup_note_start(struct instance_config *config);

/* Returns a signalfd. Call it before any thread starts, so that all leave these signals to it. */
int setup_open_signals(struct error *error);
