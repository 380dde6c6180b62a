#include "agent/transport/iscsi/lookout.h"

#include <errno.h>

#include "agent/transport/iscsi/login.h"
#include "agent/transport/iscsi/lun.h"
#include "agent/transport/iscsi/reservation.h"
#include "common/util.h"

/* The first is for a ping, which a target answers however slow its store is. */
#define SILENCE_LIMIT_US (2 * US_PER_SECOND)
#define PATIENCE_US (10 * US_PER_SECOND)

static int log_in(struct lookout *lookout, struct error *error)
{
    int result = login(lookout->options, lookout->portal, lookout->id, &lookout->home,
                       &lookout->session, error);
    if (result < 0)
        return result;
    lookout->is_new = true;
    session_set_silence_limits(lookout->session,
                               (struct silence_limits){SILENCE_LIMIT_US, SILENCE_LIMIT_US});
    session_set_patience(lookout->session, PATIENCE_US);
    /* Without the list, only the numbers that every target addresses alike can be used. */
    lun_scan(lookout->session, error);
    return 0;
}

static int ask_for_holder(struct session *session, int lun, struct sighting *seen)
{
    struct reservation_reply reply;
    struct scsi_command command = reservation_command(lun, &reply);
    command.ends_if_not_ready = true;
    enum outcome outcome = session_run(session, &command);
    seen->knows_holder = outcome == OUTCOME_GOOD || outcome == OUTCOME_UNSUPPORTED;
    seen->holder = outcome == OUTCOME_GOOD ? reservation_holder(&reply) : 0;
    if (seen->knows_holder)
        return 0;
    if (outcome != OUTCOME_LOST && answer_is_not_ready(&command.answer)) {
        if (seen->access.state == PATH_READY)
            seen->access.state = PATH_TRANSITIONING;
        return 0;
    }
    return fail(&seen->problem, -EIO, "cannot read the reservation of LUN %d: %s", lun,
                scsi_command_problem(&command));
}

static int ask(struct lookout *lookout, bool sparing, struct sighting *seen)
{
    struct session *session = lookout->session;
    const struct sighting *last = &lookout->last;
    struct lun lun;
    int result = lun_identify(session, lookout->options->source.lun, &lun, &seen->problem);
    if (result < 0)
        return result;
    if (sparing && !lookout->is_new && last->access.state == PATH_READY &&
        last->name_hash == lun.name_hash) {
        *seen = *last;
        seen->notices = (struct session_notices){0};
        return 0;
    }

    seen->name_hash = lun.name_hash;
    seen->port_hash = lun.port_hash;
    result = alua_ask(session, &lun, &seen->access, &seen->problem)
                 ?: ask_for_holder(session, lun.number, seen);
    seen->notices = session_take_notices(session);
    lookout->is_new = false;
    if (result == 0 && seen->access.state != PATH_READY)
        error_set(&seen->problem, "%s", alua_obstacle(seen->access.state));
    return result;
}

void lookout_look(struct lookout *lookout, bool sparing)
{
    struct sighting seen = {0};
    int result = lookout->session ? 0 : log_in(lookout, &seen.problem);
    if (result == 0)
        result = ask(lookout, sparing, &seen);

    lookout->home.has_failed = result < 0 && lookout->session;
    if (result < 0) {
        seen.access = (struct port_access){PATH_DOWN, PREFERENCE_NONE};
        seen.code = result;
        seen.knows_holder = false;
        session_close(g_steal_pointer(&lookout->session));
    }
    lookout->last = seen;
}
