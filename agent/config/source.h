#pragma once

#include "agent/config/options.h"
#include "common/error.h"

#define LUN_MAX 16383

/* Whether the text is meant as a URL, well formed or not. */
bool source_is_url(const char *text);

/*
 * Parses iscsi://HOST[:PORT]/IQN/LUN; any other text is a directory and is kept as it is. Does no
 * I/O. An error never repeats text that could be a secret.
 */
int source_parse(const char *text, struct source *source, struct error *error);

/* Whether this can be the name of a target or an initiator. */
bool iscsi_name_is_valid(const char *name);
