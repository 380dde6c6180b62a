#include "agent/iscsi/order.h"

#include <iscsi/iscsi.h>
#include <iscsi/scsi-lowlevel.h>
#include <stdio.h>

#define WRITE_SAME_UNMAP 0x08

/* The high byte of a sense code. */
#define ASC_NOT_READY 0x04
#define ASC_MEDIUM_CHANGED 0x28
#define ASC_RESET 0x29
#define ASC_COMMANDS_CLEARED 0x2f
#define ASC_TARGET_CHANGED 0x3f

#define SENSE_RESERVATIONS_PREEMPTED 0x2a03
#define SENSE_REGISTRATIONS_PREEMPTED 0x2a05

static struct order order_on_sectors(const struct lun *lun, uint8_t opcode, uint64_t offset,
                                     uint64_t length)
{
    struct order order = {.lun = lun->number, .cdb = {opcode}, .cdb_size = 16};
    uint64_t lba = offset / lun->sector_size;
    scsi_set_uint32(order.cdb + 2, lba >> 32);
    scsi_set_uint32(order.cdb + 6, lba);
    scsi_set_uint32(order.cdb + 10, length / lun->sector_size);
    return order;
}

struct order order_read(const struct lun *lun, uint64_t offset, void *data, uint32_t length)
{
    struct order order = order_on_sectors(lun, SCSI_OPCODE_READ16, offset, length);
    order.data = data;
    order.length = length;
    return order;
}

struct order order_write(const struct lun *lun, uint64_t offset, void *data, uint32_t length)
{
    struct order order = order_read(lun, offset, data, length);
    order.cdb[0] = SCSI_OPCODE_WRITE16;
    order.outgoing = true;
    return order;
}

struct order order_flush(const struct lun *lun)
{
    return (struct order){
        .lun = lun->number,
        .cdb = {SCSI_OPCODE_SYNCHRONIZECACHE10},
        .cdb_size = 10,
    };
}

/* Not UNMAP, which is only advice: the loop device also discards to write zeros. */
struct order order_discard(const struct lun *lun, uint64_t offset, uint64_t length,
                           void *zero_sector)
{
    struct order order = order_on_sectors(lun, SCSI_OPCODE_WRITE_SAME16, offset, length);
    order.cdb[1] = WRITE_SAME_UNMAP;
    order.outgoing = true;
    order.data = zero_sector;
    order.length = lun->sector_size;
    return order;
}

/* Whether the LUN may have lost its cache or our reservation, or may be another one now. */
static bool is_upheaval(int sense_code)
{
    int asc = sense_code >> 8;
    return asc == ASC_MEDIUM_CHANGED || asc == ASC_RESET || asc == ASC_COMMANDS_CLEARED ||
           asc == ASC_TARGET_CHANGED ||
           (sense_code >= SENSE_RESERVATIONS_PREEMPTED &&
            sense_code <= SENSE_REGISTRATIONS_PREEMPTED);
}

static enum outcome judge_sense(const struct order *order)
{
    switch (order->sense_key) {
    case SCSI_SENSE_UNIT_ATTENTION:
        return is_upheaval(order->sense_code) ? OUTCOME_RESET : OUTCOME_RETRY;
    case SCSI_SENSE_NOT_READY:
        return order->sense_code >> 8 == ASC_NOT_READY ? OUTCOME_RETRY : OUTCOME_FAILED;
    case SCSI_SENSE_COMMAND_ABORTED:
        return OUTCOME_RESET;
    case SCSI_SENSE_ILLEGAL_REQUEST:
        /* A LUN that knows no flush has no cache to flush. */
        return order->cdb[0] == SCSI_OPCODE_SYNCHRONIZECACHE10 &&
                       order->sense_code == SCSI_SENSE_ASCQ_INVALID_OPERATION_CODE
                   ? OUTCOME_GOOD
                   : OUTCOME_UNSUPPORTED;
    default:
        return OUTCOME_FAILED;
    }
}

void order_judge(struct order *order, const struct scsi_task *task, int status)
{
    order->status = status;
    order->sense_key = task->sense.key;
    order->sense_code = task->sense.ascq;

    switch (status) {
    case SCSI_STATUS_GOOD: {
        bool complete = task->residual_status == SCSI_RESIDUAL_NO_RESIDUAL || task->residual == 0;
        order->outcome = complete || order->may_be_short ? OUTCOME_GOOD : OUTCOME_FAILED;
        break;
    }
    case SCSI_STATUS_CHECK_CONDITION:
        order->outcome = judge_sense(order);
        break;
    case SCSI_STATUS_BUSY:
    case SCSI_STATUS_TASK_SET_FULL:
        order->outcome = OUTCOME_RETRY;
        break;
    case SCSI_STATUS_RESERVATION_CONFLICT:
        order->outcome = OUTCOME_CONFLICT;
        break;
    case SCSI_STATUS_TASK_ABORTED:
        order->outcome = OUTCOME_RESET;
        break;
    default:
        order->outcome = OUTCOME_LOST;
    }
}

const char *order_problem(const struct order *order)
{
    static _Thread_local char text[96];
    if (order->outcome == OUTCOME_LOST)
        return "the target does not answer";
    if (order->outcome == OUTCOME_CONFLICT)
        return "it is reserved by another initiator";
    if (order->status == SCSI_STATUS_GOOD)
        return "the target moved only part of the data";
    if (order->status != SCSI_STATUS_CHECK_CONDITION)
        return "the target stays busy";
    snprintf(text, sizeof text, "%s, sense %04x", scsi_sense_key_str(order->sense_key) ?: "error",
             order->sense_code);
    return text;
}
