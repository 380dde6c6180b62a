/* For a source that names something which is not there: adding what is, to the error. */
#pragma once

#include "agent/config/options.h"
#include "agent/transport/iscsi/session.h"
#include "common/error.h"

void suggest_targets(const struct options *options, struct error *error);
void suggest_luns(struct session *session, struct error *error);
