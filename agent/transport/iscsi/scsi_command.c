#include "agent/transport/iscsi/scsi_command.h"

#include <iscsi/iscsi.h>
#include <iscsi/scsi-lowlevel.h>

#define WRITE_SAME_UNMAP 0x08
#define FORCE_UNIT_ACCESS 0x08

static struct scsi_command on_sectors(const struct lun *lun, uint8_t opcode, uint64_t offset,
                                      uint64_t length)
{
    struct scsi_command command = {.lun = lun->number, .cdb = {opcode}, .cdb_size = 16};
    uint64_t lba = offset / lun->sector_size;
    scsi_set_uint32(command.cdb + 2, lba >> 32);
    scsi_set_uint32(command.cdb + 6, lba);
    scsi_set_uint32(command.cdb + 10, length / lun->sector_size);
    return command;
}

struct scsi_command scsi_command_read(const struct lun *lun, uint64_t offset, void *data,
                                      uint32_t length)
{
    struct scsi_command command = on_sectors(lun, SCSI_OPCODE_READ16, offset, length);
    command.data = data;
    command.length = length;
    return command;
}

struct scsi_command scsi_command_write(const struct lun *lun, uint64_t offset, void *data,
                                       uint32_t length)
{
    struct scsi_command command = scsi_command_read(lun, offset, data, length);
    command.cdb[0] = SCSI_OPCODE_WRITE16;
    /* This keeps writes durable if the cache is turned on without a word. */
    if (lun->writes_through)
        command.cdb[1] = FORCE_UNIT_ACCESS;
    command.outgoing = true;
    return command;
}

struct scsi_command scsi_command_flush(const struct lun *lun)
{
    return (struct scsi_command){
        .lun = lun->number,
        .cdb = {SCSI_OPCODE_SYNCHRONIZECACHE10},
        .cdb_size = 10,
    };
}

struct scsi_command scsi_command_test_ready(const struct lun *lun)
{
    return (struct scsi_command){
        .lun = lun->number, .cdb = {SCSI_OPCODE_TESTUNITREADY}, .cdb_size = 6};
}

/* Not UNMAP, which is only advice: the loop device also discards to write zeros. */
struct scsi_command scsi_command_discard(const struct lun *lun, uint64_t offset, uint64_t length)
{
    static uint8_t zero_sector[MAX_SECTOR_SIZE];
    struct scsi_command command = on_sectors(lun, SCSI_OPCODE_WRITE_SAME16, offset, length);
    command.cdb[1] = WRITE_SAME_UNMAP;
    command.outgoing = true;
    command.data = zero_sector;
    command.length = lun->sector_size;
    return command;
}

static bool is_complete(const struct scsi_command *command)
{
    const struct answer *answer = &command->answer;
    if (command->outgoing || command->length == 0)
        return command->may_be_short || !answer->has_residual;
    /* No answer to a question is empty, and zeros in its place would be believed. */
    if (command->may_be_short)
        return answer->received > 0;
    return answer->received == command->length && !answer->has_residual;
}

void scsi_command_judge(struct scsi_command *command)
{
    command->outcome = answer_judge(&command->answer, is_complete(command));
    /* A LUN that knows no flush has no cache to flush. */
    if (command->outcome == OUTCOME_UNSUPPORTED &&
        command->cdb[0] == SCSI_OPCODE_SYNCHRONIZECACHE10 &&
        command->answer.sense_code == SCSI_SENSE_ASCQ_INVALID_OPERATION_CODE)
        command->outcome = OUTCOME_GOOD;
}

bool scsi_command_needs_new_session(const struct scsi_command *command)
{
    bool only_reads = !command->outgoing && command->length > 0;
    return command->outcome == OUTCOME_RESET || command->outcome == OUTCOME_UNAVAILABLE ||
           (command->outcome == OUTCOME_ABORTED && !only_reads);
}

const char *scsi_command_problem(const struct scsi_command *command)
{
    return command->answer.ended ? answer_problem(&command->answer) : "the target does not answer";
}
