/* A source's history between its mounts, in the state directory. Losing it costs only time. */
#pragma once

#include "agent/config/options.h"
#include "agent/history/history.h"

void history_file_load(struct history *history, const struct options *options);
void history_file_save(struct history *history, const struct options *options);
