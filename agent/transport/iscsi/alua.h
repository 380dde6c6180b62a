/* Whether a target port serves a LUN, and how well: asymmetric logical unit access, of SPC-4. */
#pragma once

#include "agent/transport/iscsi/session.h"
#include "agent/transport/path.h"

struct port_access {
    enum path_state state; /* ready, transitioning, standby or unavailable */
    enum path_preference preference;
};

/* From an answer to REPORT TARGET PORT GROUPS. False if it does not tell of that group. */
bool alua_find_group(const uint8_t *report, size_t size, uint16_t group,
                     struct port_access *access);

/* Waits, as session_run() does, but not for the end of a transition. */
int alua_ask(struct session *session, const struct lun *lun, struct port_access *access,
             struct error *error);

/* Why a port in that state cannot be used. */
const char *alua_obstacle(enum path_state state);
