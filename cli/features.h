/* The "features" and "warnings" of a status or a check, for people. */
#pragma once

#include "agent/control/protocol.h"

/* A table on standard output. */
void print_features(json_object *report);

/* On standard error, only what is not on although the user did not turn it off. */
void note_missing_features(json_object *report);
