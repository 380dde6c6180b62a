#pragma once

#include "agent/config/options.h"
#include "common/stats.h"

#define VOLUME_RESPONDS "its process responds"

/* Sets the features that the options alone decide. The parts set the others as they start. */
void features_preset(const struct options *options, bool attach, struct stats *stats);

/* Sets the overlay's features for a mount that has none. */
void features_set_no_overlay(struct stats *stats, const char *reason);
