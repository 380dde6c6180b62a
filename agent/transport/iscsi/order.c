#include "agent/transport/iscsi/order.h"

#include <iscsi/iscsi.h>
#include <iscsi/scsi-lowlevel.h>

#define WRITE_SAME_UNMAP 0x08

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

struct order order_test_ready(const struct lun *lun)
{
    return (struct order){.lun = lun->number, .cdb = {SCSI_OPCODE_TESTUNITREADY}, .cdb_size = 6};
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

static bool is_complete(const struct order *order)
{
    const struct answer *answer = &order->answer;
    if (order->outgoing || order->length == 0)
        return order->may_be_short || !answer->has_residual;
    /* No answer to a question is empty, and zeros in its place would be believed. */
    if (order->may_be_short)
        return answer->received > 0;
    return answer->received == order->length && !answer->has_residual;
}

void order_judge(struct order *order)
{
    order->outcome = answer_judge(&order->answer, is_complete(order));
    /* A LUN that knows no flush has no cache to flush. */
    if (order->outcome == OUTCOME_UNSUPPORTED && order->cdb[0] == SCSI_OPCODE_SYNCHRONIZECACHE10 &&
        order->answer.sense_code == SCSI_SENSE_ASCQ_INVALID_OPERATION_CODE)
        order->outcome = OUTCOME_GOOD;
}

bool order_needs_new_session(const struct order *order)
{
    bool only_reads = !order->outgoing && order->length > 0;
    return order->outcome == OUTCOME_RESET || order->outcome == OUTCOME_UNAVAILABLE ||
           (order->outcome == OUTCOME_ABORTED && !only_reads);
}

const char *order_problem(const struct order *order)
{
    return order->answer.ended ? answer_problem(&order->answer) : "the target does not answer";
}
