#include "agent/transport/iscsi/lun.h"

#include <errno.h>
#include <iscsi/scsi-lowlevel.h>
#include <string.h>

#include "common/wire.h"

#define STANDARD_INQUIRY (-1)
#define PRODUCT_START 16
#define PRODUCT_END 32
#define MAX_TRANSFER (256 * KIB) /* libiscsi's largest first burst */
#define FIRST_REPORT_SIZE (2 * KIB)
#define MAX_DISCARD (1024 * MIB)

/* Bits of byte 14 of READ CAPACITY (16), byte 5 of the provisioning page, byte 2 of MODE SENSE. */
#define THIN_AND_READS_ZEROS 0xc0
#define UNMAPS_BY_WRITE_SAME_16 0x40
#define WRITE_PROTECTED 0x80
#define TAKES_FUA 0x10

/* Byte 1 of a designator. */
#define ASSOCIATION 0x30
#define OF_LUN 0x00
#define OF_PORT 0x10
#define DESIGNATOR_TYPE 0x0f
#define PORT_GROUP 0x05

/* Of a mode page: bits of byte 0, and of byte 2 of the caching page. */
#define HAS_SUBPAGE 0x40
#define PAGE_CODE 0x3f
#define WRITE_CACHE_ENABLED 0x04

/* What the target leaves out reads as zeros. */
static struct scsi_command question(int lun, uint8_t opcode, uint8_t cdb_size, uint8_t *answer,
                                    uint32_t size)
{
    memset(answer, 0, size);
    return (struct scsi_command){
        .lun = lun,
        .cdb = {opcode},
        .cdb_size = cdb_size,
        .may_be_short = true,
        .data = answer,
        .length = size,
    };
}

/* A target may refuse a question, which leaves the answer zero. A failure is not such a "no". */
static int ask(struct session *session, struct scsi_command *command, struct error *error)
{
    enum outcome outcome = session_run(session, command);
    if (outcome == OUTCOME_GOOD || outcome == OUTCOME_UNSUPPORTED)
        return 0;
    return fail(error, -EIO, "cannot use LUN %d: %s", command->lun, scsi_command_problem(command));
}

static int inquire(struct session *session, int lun, int page, uint8_t *answer, uint8_t size,
                   struct error *error)
{
    struct scsi_command command = question(lun, SCSI_OPCODE_INQUIRY, 6, answer, size);
    if (page != STANDARD_INQUIRY) {
        command.cdb[1] = 1;
        command.cdb[2] = page;
    }
    command.cdb[4] = size;
    return ask(session, &command, error);
}

/* A target may take an address that it never reported for that of another LUN. */
static int check_reported(const struct session *session, int number, struct error *error)
{
    const struct lun_table *luns = session_luns(session);
    if (luns && !lun_table_has(luns, number))
        return fail(error, -ENXIO, "the target has no LUN %d", number);
    if (!luns && number > UINT8_MAX)
        return fail(error, -EIO, "cannot address LUN %d, as the target does not list its LUNs",
                    number);
    return 0;
}

int lun_is_mailbox(struct session *session, int number, struct error *error)
{
    uint8_t answer[36] = {0};
    int result = check_reported(session, number, error)
                     ?: inquire(session, number, STANDARD_INQUIRY, answer, sizeof answer, error);
    if (result < 0)
        return result;
    bool refused = answer[4] == 0; /* the length of the rest */
    if (refused || answer[0] != SCSI_INQUIRY_PERIPHERAL_DEVICE_TYPE_DIRECT_ACCESS)
        return fail(error, -ENXIO, "the target has no disk at LUN %d", number);
    answer[PRODUCT_END] = '\0';
    return strcmp(g_strchomp((char *)answer + PRODUCT_START), WIRE_PRODUCT_ID) == 0;
}

int lun_scan(struct session *session, struct error *error)
{
    for (uint32_t size = FIRST_REPORT_SIZE;;) {
        g_autofree uint8_t *report = g_malloc(size);
        struct scsi_command command = question(0, SCSI_OPCODE_REPORTLUNS, 12, report, size);
        scsi_set_uint32(command.cdb + 6, size);
        if (ask(session, &command, error) < 0)
            return fail(error, -EIO, "cannot list the LUNs: %s", scsi_command_problem(&command));
        if (command.outcome == OUTCOME_UNSUPPORTED)
            return 0;
        uint32_t needed = MIN(scsi_get_uint32(report) + UINT64_C(8), LUN_REPORT_MAX_SIZE);
        if (needed <= size) {
            session_set_luns(session, lun_table_new(report, command.answer.received));
            return 0;
        }
        size = needed;
    }
}

GArray *lun_list_disks(struct session *session)
{
    GArray *disks = g_array_new(false, false, sizeof(int));
    for (int number = -1; (number = lun_table_next(session_luns(session), number)) >= 0;) {
        struct error ignored;
        int is_mailbox = lun_is_mailbox(session, number, &ignored);
        if (is_mailbox != -ENXIO && is_mailbox <= 0)
            g_array_append_val(disks, number);
    }
    return disks;
}

static uint64_t get_uint64(const uint8_t *at)
{
    return (uint64_t)scsi_get_uint32(at) << 32 | scsi_get_uint32(at + 4);
}

/* The LUN's limit in sectors, where 0 means none, held to ours in bytes. */
static uint64_t limit_bytes(const struct lun *lun, uint64_t sectors, uint64_t ours)
{
    return sectors && sectors < ours / lun->sector_size ? sectors * lun->sector_size : ours;
}

/* The designators of ports differ from path to path, so they are no part of the LUN's name. */
static void add_designator(struct lun *lun, const uint8_t *designator, size_t size)
{
    uint8_t association = designator[1] & ASSOCIATION;
    if (association == OF_LUN)
        lun->name_hash ^= wire_hash(designator, size);
    if (association != OF_PORT)
        return;
    if ((designator[1] & DESIGNATOR_TYPE) == PORT_GROUP && size >= 8) {
        lun->has_port_group = true;
        lun->port_group = scsi_get_uint16(designator + 6);
    } else {
        lun->port_hash ^= wire_hash(designator, size);
    }
}

static int read_name(struct session *session, struct lun *lun, struct error *error)
{
    uint8_t page[255];
    int result = inquire(session, lun->number, SCSI_INQUIRY_PAGECODE_DEVICE_IDENTIFICATION, page,
                         sizeof page, error);
    size_t end = MIN(4u + scsi_get_uint16(page + 2), sizeof page);
    for (size_t at = 4; at + 4 <= end && at + 4 + page[at + 3] <= end; at += 4 + page[at + 3])
        add_designator(lun, page + at, 4 + page[at + 3]);
    return result;
}

int lun_identify(struct session *session, int number, struct lun *identified, struct error *error)
{
    struct lun lun = {.number = number};
    int result = check_reported(session, number, error) ?: read_name(session, &lun, error);
    if (result == 0)
        *identified = lun;
    return result;
}

/* A LUN that does not say is taken to have one. */
static bool says_write_cache_is_off(const uint8_t *modes, size_t received)
{
    size_t end = MIN(received, 1u + modes[0]);
    for (size_t at = 4 + modes[3]; at + 4 <= end;) {
        const uint8_t *page = modes + at;
        if ((page[0] & (HAS_SUBPAGE | PAGE_CODE)) == SCSI_MODEPAGE_CACHING)
            return page[1] > 0 && !(page[2] & WRITE_CACHE_ENABLED);
        at += page[0] & HAS_SUBPAGE ? 4 + scsi_get_uint16(page + 2) : 2 + page[1];
    }
    return false;
}

static void read_modes(struct session *session, struct lun *lun)
{
    uint8_t modes[255];
    struct scsi_command command =
        question(lun->number, SCSI_OPCODE_MODESENSE6, 6, modes, sizeof modes);
    command.cdb[2] = SCSI_MODEPAGE_RETURN_ALL_PAGES;
    command.cdb[4] = sizeof modes;
    if (session_run(session, &command) != OUTCOME_GOOD)
        return;
    lun->write_protected = modes[2] & WRITE_PROTECTED;
    /* LIO's fileio may report no cache and buffer all the same, so only FUA is relied on. */
    lun->writes_through =
        (modes[2] & TAKES_FUA) && says_write_cache_is_off(modes, command.answer.received);
}

static int read_abilities(struct session *session, struct lun *lun, bool thin, struct error *error)
{
    uint8_t page[255] = {0};
    int result = thin ? inquire(session, lun->number,
                                SCSI_INQUIRY_PAGECODE_LOGICAL_BLOCK_PROVISIONING, page, 8, error)
                      : 0;
    bool discards = page[5] & UNMAPS_BY_WRITE_SAME_16;
    if (result == 0)
        result = inquire(session, lun->number, SCSI_INQUIRY_PAGECODE_BLOCK_LIMITS, page, 64, error);
    lun->max_transfer = limit_bytes(lun, scsi_get_uint32(page + 8), MAX_TRANSFER);
    lun->max_discard = discards ? limit_bytes(lun, get_uint64(page + 36), MAX_DISCARD) : 0;
    read_modes(session, lun);
    return result;
}

int lun_describe(struct session *session, int number, struct lun *described, struct error *error)
{
    int result = check_reported(session, number, error);
    if (result < 0)
        return result;
    uint8_t answer[32];
    struct scsi_command command =
        question(number, SCSI_OPCODE_SERVICE_ACTION_IN, 16, answer, sizeof answer);
    command.cdb[1] = SCSI_READCAPACITY16;
    command.cdb[13] = sizeof answer;
    if (session_run(session, &command) == OUTCOME_UNSUPPORTED)
        return fail(error, -ENXIO, "the target has no disk at LUN %d", number);
    if (command.outcome != OUTCOME_GOOD)
        return fail(error, -EIO, "cannot use LUN %d: %s", number, scsi_command_problem(&command));

    struct lun lun = {.number = number, .sector_size = scsi_get_uint32(answer + 8)};
    if (lun.sector_size < 512 || MAX_SECTOR_SIZE % lun.sector_size != 0)
        return fail(error, -EINVAL, "LUN %d has sectors of %u bytes; BASS needs 512 to 4096",
                    number, lun.sector_size);
    uint64_t last_lba = get_uint64(answer);
    if (last_lba >= INT64_MAX / lun.sector_size)
        return fail(error, -EINVAL, "LUN %d reports an impossible size", number);
    lun.size = (last_lba + 1) * lun.sector_size;

    bool thin = (answer[14] & THIN_AND_READS_ZEROS) == THIN_AND_READS_ZEROS;
    result = read_name(session, &lun, error) ?: read_abilities(session, &lun, thin, error);
    if (session_loss(session))
        return fail(error, -ENOTCONN, "cannot use LUN %d: %s", number, session_loss(session));
    if (result == 0)
        *described = lun;
    return result;
}

static int run(struct session *session, struct scsi_command command, const char *verb,
               struct error *error)
{
    if (session_run(session, &command) == OUTCOME_GOOD)
        return 0;
    return fail(error, command.outcome == OUTCOME_CONFLICT ? -EBUSY : -EIO, "cannot %s LUN %d: %s",
                verb, command.lun, scsi_command_problem(&command));
}

int lun_read(struct session *session, const struct lun *lun, uint64_t offset, uint8_t *data,
             uint32_t length, struct error *error)
{
    int result = 0;
    for (uint32_t done = 0; done < length && result == 0; done += lun->max_transfer) {
        uint32_t part = MIN(length - done, lun->max_transfer);
        result =
            run(session, scsi_command_read(lun, offset + done, data + done, part), "read", error);
    }
    return result;
}

int lun_flush(struct session *session, const struct lun *lun, struct error *error)
{
    return run(session, scsi_command_flush(lun), "flush", error);
}
