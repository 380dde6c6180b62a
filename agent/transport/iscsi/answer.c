#include "agent/transport/iscsi/answer.h"

#include <glib.h>
#include <iscsi/iscsi.h>
#include <iscsi/scsi-lowlevel.h>
#include <stdio.h>
#include <string.h>

/* RFC 7143, sections 11.4 and 11.7. */
#define OPCODE_MASK 0x3f
#define OPCODE_SCSI_RESPONSE 0x21
#define OPCODE_DATA_IN 0x25
#define FLAG_HAS_STATUS 0x01
#define FLAGS_RESIDUAL 0x06
#define AT_TASK_TAG 16
#define AT_BUFFER_OFFSET 40
#define AT_RESIDUAL 44

/* The first byte of sense data. Each format has a twin, one higher, for deferred errors. */
#define FORMAT_FIXED 0x70
#define FORMAT_DESCRIPTOR 0x72

/* The high byte of a sense code. */
#define ASC_NOT_READY 0x04
#define ASC_MEDIUM_CHANGED 0x28
#define ASC_RESET 0x29
#define ASC_COMMANDS_CLEARED 0x2f
#define ASC_TARGET_CHANGED 0x3f

#define SENSE_MODE_CHANGED 0x2a01
#define SENSE_RESERVATIONS_PREEMPTED 0x2a03
#define SENSE_REGISTRATIONS_PREEMPTED 0x2a05
#define SENSE_LUNS_CHANGED 0x3f0e

bool answer_tag_of(const uint8_t header[PDU_HEADER_SIZE], uint32_t *tag)
{
    uint8_t opcode = header[0] & OPCODE_MASK;
    *tag = scsi_get_uint32(header + AT_TASK_TAG);
    return opcode == OPCODE_SCSI_RESPONSE || opcode == OPCODE_DATA_IN;
}

void answer_add_pdu(struct answer *answer, const uint8_t header[PDU_HEADER_SIZE])
{
    bool is_data = (header[0] & OPCODE_MASK) == OPCODE_DATA_IN;
    /* The login has agreed on data in order. */
    if (is_data && scsi_get_uint32(header + AT_BUFFER_OFFSET) == answer->received)
        answer->received += pdu_data_length(header);
    if (is_data && !(header[1] & FLAG_HAS_STATUS))
        return;
    answer->ended = true;
    answer->response = is_data ? 0 : header[2];
    answer->status = header[3];
    answer->has_residual = header[1] & FLAGS_RESIDUAL && scsi_get_uint32(header + AT_RESIDUAL);
}

/* Not libiscsi's reading of it, which goes past the end of sense data that is cut short. */
void answer_add_sense(struct answer *answer, const uint8_t *segment, size_t size)
{
    uint8_t sense[14] = {0};
    if (size > 2)
        memcpy(sense, segment + 2, MIN(MIN(size - 2, scsi_get_uint16(segment)), sizeof sense));
    uint8_t format = sense[0] & 0x7e;
    if (format != FORMAT_FIXED && format != FORMAT_DESCRIPTOR)
        return;
    answer->deferred = sense[0] & 1;
    answer->sense_key = sense[format == FORMAT_FIXED ? 2 : 1] & 0x0f;
    answer->sense_code = scsi_get_uint16(sense + (format == FORMAT_FIXED ? 12 : 2));
}

bool answer_is_not_ready(const struct answer *answer)
{
    return answer->sense_key == SCSI_SENSE_NOT_READY;
}

/* The ways of being not ready that only an operator, or another port, can cure. */
static const char *lasting_obstacle(const struct answer *answer)
{
    switch (answer_is_not_ready(answer) ? answer->sense_code : 0) {
    case 0x0402:
        return "it is stopped";
    case 0x0403:
        return "it needs manual intervention";
    case SENSE_PORT_ON_STANDBY:
        return "this port is on standby";
    case 0x040c:
        return "this port is unavailable";
    case 0x0412:
        return "it is offline";
    default:
        return NULL;
    }
}

/* Whether the LUN may have lost or gained a cache, lost our reservation, or be another now. */
static bool is_upheaval(int sense_code)
{
    int asc = sense_code >> 8;
    return asc == ASC_MEDIUM_CHANGED || asc == ASC_RESET || asc == ASC_COMMANDS_CLEARED ||
           asc == ASC_TARGET_CHANGED || sense_code == SENSE_MODE_CHANGED ||
           (sense_code >= SENSE_RESERVATIONS_PREEMPTED &&
            sense_code <= SENSE_REGISTRATIONS_PREEMPTED);
}

static enum outcome judge_sense(const struct answer *answer, bool complete)
{
    /* A write that the target had taken into its cache has failed since. Only a replay mends it. */
    if (answer->deferred)
        return OUTCOME_RESET;
    switch (answer->sense_key) {
    case SCSI_SENSE_RECOVERED_ERROR:
        return complete ? OUTCOME_GOOD : OUTCOME_FAILED;
    case SCSI_SENSE_NOT_READY:
        if (lasting_obstacle(answer))
            return OUTCOME_UNAVAILABLE;
        return answer->sense_code >> 8 == ASC_NOT_READY ? OUTCOME_RETRY : OUTCOME_FAILED;
    case SCSI_SENSE_ILLEGAL_REQUEST:
        return OUTCOME_UNSUPPORTED;
    case SCSI_SENSE_UNIT_ATTENTION:
        if (answer->sense_code == SENSE_LUNS_CHANGED)
            return OUTCOME_LUNS_CHANGED;
        return is_upheaval(answer->sense_code) ? OUTCOME_RESET : OUTCOME_RETRY;
    case SCSI_SENSE_NO_SENSE: /* something went wrong, and the target does not say what */
    case SCSI_SENSE_COMMAND_ABORTED:
        return OUTCOME_ABORTED;
    default:
        return OUTCOME_FAILED;
    }
}

enum outcome answer_judge(const struct answer *answer, bool complete)
{
    if (!answer->ended)
        return OUTCOME_LOST;
    if (answer->response != 0)
        return OUTCOME_ABORTED;
    switch (answer->status) {
    case SCSI_STATUS_GOOD:
        return complete ? OUTCOME_GOOD : OUTCOME_FAILED;
    case SCSI_STATUS_CHECK_CONDITION:
        return judge_sense(answer, complete);
    case SCSI_STATUS_BUSY:
    case SCSI_STATUS_TASK_SET_FULL:
        return OUTCOME_RETRY;
    case SCSI_STATUS_RESERVATION_CONFLICT:
        return OUTCOME_CONFLICT;
    default: /* TASK ABORTED, ACA ACTIVE, and those that no command of ours may get */
        return OUTCOME_RESET;
    }
}

static void describe_sense(const struct answer *answer, char *text, size_t size)
{
    const char *obstacle = lasting_obstacle(answer);
    snprintf(text, size, "%s%s%s%s, sense %04x", obstacle ?: "", obstacle ? ": " : "",
             answer->deferred ? "deferred " : "", scsi_sense_key_str(answer->sense_key) ?: "error",
             answer->sense_code);
}

const char *answer_problem(const struct answer *answer)
{
    static _Thread_local char text[96];
    if (answer->response != 0)
        snprintf(text, sizeof text, "target failure, iSCSI response %u", answer->response);
    else if (answer_judge(answer, true) == OUTCOME_GOOD)
        return "the target moved only part of the data";
    else if (answer->status == SCSI_STATUS_CHECK_CONDITION)
        describe_sense(answer, text, sizeof text);
    else if (answer->status == SCSI_STATUS_RESERVATION_CONFLICT)
        return "it is reserved by another initiator";
    else if (answer_judge(answer, true) == OUTCOME_RETRY)
        return "the target stays busy";
    else
        snprintf(text, sizeof text, "SCSI status %#x", answer->status);
    return text;
}
