/* The options of a running mount as text, which any later release can read. No I/O. */
#pragma once

#include "agent/config/options.h"
#include "common/error.h"

/* Each is KEY=VALUE, with no quoting. The CHAP secrets are not among them. For g_strfreev(). */
char **settings_of(const struct options *options);

int settings_parse(const char *const *settings, struct options *options, struct error *error);

/* Refuses, by name, the options that differ and that cannot change while mounted. */
int settings_check_change(const struct options *running, const struct options *wanted,
                          struct error *error);
