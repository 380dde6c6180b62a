#include "agent/transport/iscsi/alua.h"

#include <errno.h>
#include <iscsi/scsi-lowlevel.h>

#define REPORT_TARGET_PORT_GROUPS 0x0a /* a service action of MAINTENANCE IN */
#define REPORT_SIZE 4096
#define REPORT_HEADER_SIZE 4

/* A group's descriptor, which its ports follow. */
#define GROUP_SIZE 8
#define GROUP_AT_NUMBER 2
#define GROUP_AT_PORT_COUNT 7
#define GROUP_STATE_MASK 0x0f
#define PORT_SIZE 4

static struct port_access access_of(uint8_t state)
{
    switch (state) {
    case 0x0:
        return (struct port_access){PATH_READY, PREFERENCE_OPTIMIZED};
    case 0x1:
        return (struct port_access){PATH_READY, PREFERENCE_NOT_OPTIMIZED};
    case 0x2:
        return (struct port_access){PATH_STANDBY, PREFERENCE_NONE};
    case 0x3:
    case 0xe: /* offline */
        return (struct port_access){PATH_UNAVAILABLE, PREFERENCE_NONE};
    case 0xf:
        return (struct port_access){PATH_TRANSITIONING, PREFERENCE_NONE};
    default: /* such as "it depends on the block" */
        return (struct port_access){PATH_READY, PREFERENCE_NONE};
    }
}

bool alua_find_group(const uint8_t *report, size_t size, uint16_t group, struct port_access *access)
{
    if (size < REPORT_HEADER_SIZE)
        return false;
    size_t end = MIN(size, REPORT_HEADER_SIZE + (uint64_t)scsi_get_uint32(report));
    for (size_t at = REPORT_HEADER_SIZE; at + GROUP_SIZE <= end;
         at += GROUP_SIZE + (size_t)report[at + GROUP_AT_PORT_COUNT] * PORT_SIZE) {
        if (scsi_get_uint16(report + at + GROUP_AT_NUMBER) == group) {
            *access = access_of(report[at] & GROUP_STATE_MASK);
            return true;
        }
    }
    return false;
}

static void ask_for_groups(struct session *session, const struct lun *lun,
                           struct port_access *access)
{
    uint8_t report[REPORT_SIZE];
    struct scsi_command command = {
        .lun = lun->number,
        .cdb = {SCSI_OPCODE_MAINTENANCE_IN, REPORT_TARGET_PORT_GROUPS},
        .cdb_size = 12,
        .may_be_short = true,
        .ends_if_not_ready = true,
        .data = report,
        .length = sizeof report,
    };
    scsi_set_uint32(command.cdb + 6, sizeof report);
    if (session_run(session, &command) == OUTCOME_GOOD)
        alua_find_group(report, MIN(command.answer.received, sizeof report), lun->port_group,
                        access);
}

/* What a port does counts for more than what it reports, and some report nothing. */
static enum path_state try_port(struct session *session, const struct lun *lun)
{
    struct scsi_command command = scsi_command_test_ready(lun);
    command.ends_if_not_ready = true;
    if (session_run(session, &command) == OUTCOME_UNAVAILABLE)
        return command.answer.sense_code == SENSE_PORT_ON_STANDBY ? PATH_STANDBY : PATH_UNAVAILABLE;
    bool is_on_its_way = command.outcome == OUTCOME_RETRY && answer_is_not_ready(&command.answer);
    return is_on_its_way ? PATH_TRANSITIONING : PATH_READY;
}

int alua_ask(struct session *session, const struct lun *lun, struct port_access *access,
             struct error *error)
{
    struct port_access found = {PATH_READY, PREFERENCE_NONE};
    if (lun->has_port_group)
        ask_for_groups(session, lun, &found);
    if (found.state == PATH_READY)
        found.state = try_port(session, lun);
    if (session_loss(session))
        return fail(error, -ENOTCONN, "%s", session_loss(session));
    *access = found;
    return 0;
}

const char *alua_obstacle(enum path_state state)
{
    return state == PATH_STANDBY         ? "this port is on standby"
           : state == PATH_TRANSITIONING ? "this port is changing its state"
                                         : "this port is unavailable";
}
