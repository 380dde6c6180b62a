/* What a target says about one command, and what that means. No I/O. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "agent/transport/iscsi/tap.h"

enum outcome {
    OUTCOME_GOOD,
    OUTCOME_RETRY,        /* not carried out: the target was busy, or had harmless news */
    OUTCOME_LUNS_CHANGED, /* not carried out: a LUN came or went, maybe this one */
    OUTCOME_RESET,        /* not carried out, and the LUN must be checked as after a reconnect */
    OUTCOME_ABORTED,      /* the target gave up on it, maybe half-way; another try may work */
    OUTCOME_UNAVAILABLE,  /* this port does not serve the LUN, and waiting will not change that */
    OUTCOME_CONFLICT,     /* another session holds the reservation */
    OUTCOME_UNSUPPORTED,  /* ILLEGAL REQUEST */
    OUTCOME_FAILED,
    OUTCOME_LOST, /* the session ended; the command may or may not be carried out */
};

#define SENSE_PORT_ON_STANDBY 0x040b
#define SENSE_NO_SUCH_LUN 0x2500
#define SENSE_ACCESS_CHANGED 0x2a06
#define SENSE_THIN_POOL_THRESHOLD 0x3807

/* All zeros before anything has arrived. */
struct answer {
    bool ended;       /* a PDU with the status has arrived */
    uint8_t response; /* unless it is 0, the status means nothing */
    uint8_t status;
    bool has_residual; /* the target admits to having moved another amount than was asked */
    uint32_t received; /* bytes of Data-In, up to the first gap */
    bool deferred;     /* the sense data is about an earlier command */
    uint8_t sense_key;
    uint16_t sense_code; /* ASC and ASCQ */
};

/* Whether the PDU is a part of an answer, and if so, the tag of its command. */
bool answer_tag_of(const uint8_t header[PDU_HEADER_SIZE], uint32_t *tag);

void answer_add_pdu(struct answer *answer, const uint8_t header[PDU_HEADER_SIZE]);

/* Takes the data segment of a SCSI Response: two bytes of length, then the sense data. */
void answer_add_sense(struct answer *answer, const uint8_t *segment, size_t size);

/* `complete` says whether all the data that the command needs has been moved. */
enum outcome answer_judge(const struct answer *answer, bool complete);

bool answer_is_not_ready(const struct answer *answer);

/* Why an answer is not good, for a message. Good until the thread's next call. */
const char *answer_problem(const struct answer *answer);
