/* Statistics for people. */
#pragma once

#include "agent/control/protocol.h"

/* The totals since the mount, and the open files if the statistics have them. */
void print_stats_table(json_object *stats);

/* One line of rates between two samples, as vmstat gives them. */
void print_rates_heading(void);
void print_rates(json_object *earlier, json_object *stats, uint64_t elapsed_us);

void print_open_files(json_object *stats);
