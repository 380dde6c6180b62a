/*
 * Looking at the LUN through one portal, in a session that never reserves, reads or writes. The
 * session stays from one look to the next. A look waits on the network, for some seconds at most.
 */
#pragma once

#include "agent/transport/iscsi/alua.h"
#include "agent/transport/iscsi/portal.h"

struct sighting {
    struct port_access access; /* down, if the LUN does not answer; unchecked before any look */
    int code;                  /* and then why: as login() and lun_identify() have it */
    struct error problem;

    uint64_t name_hash, port_hash;
    bool knows_holder;
    uint64_t holder; /* 0 for none, also on a target without reservations */

    struct session_notices notices; /* they may have been meant for another session too */
};

struct lookout {
    const struct options *options;
    const char *portal;
    uint64_t id; /* not the mount's, whose session it would replace */

    struct home home;
    struct session *session;
    struct sighting last;
    bool is_new; /* the session, so that `last` may be of another target */
};

/*
 * LIO keeps unit attentions for an initiator's name and a target port, not for each session, and
 * any command but INQUIRY takes one. With `sparing`, a look at a port that was ready asks no more
 * than that, and keeps the rest from the last one.
 */
void lookout_look(struct lookout *lookout, bool sparing);

static inline bool sighting_has_lun(const struct sighting *sighting)
{
    return sighting->access.state != PATH_UNCHECKED && sighting->access.state != PATH_DOWN;
}
