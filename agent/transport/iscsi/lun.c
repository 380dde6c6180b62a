#include "agent/transport/iscsi/lun.h"

#include <errno.h>
#include <iscsi/scsi-lowlevel.h>
#include <string.h>

#include "common/wire.h"

#define STANDARD_INQUIRY (-1)
#define MAX_SECTOR_SIZE 4096
#define MAX_TRANSFER (256 * KIB) /* libiscsi's largest first burst */
#define FIRST_REPORT_SIZE (2 * KIB)
#define MAX_DISCARD (1024 * MIB)

/* Bits of byte 14 of READ CAPACITY (16), byte 5 of the provisioning page, byte 2 of MODE SENSE. */
#define THIN_AND_READS_ZEROS 0xc0
#define UNMAPS_BY_WRITE_SAME_16 0x40
#define WRITE_PROTECTED 0x80

/* What the target leaves out reads as zeros. */
static struct order question(int lun, uint8_t opcode, uint8_t cdb_size, uint8_t *answer,
                             uint32_t size)
{
    memset(answer, 0, size);
    return (struct order){
        .lun = lun,
        .cdb = {opcode},
        .cdb_size = cdb_size,
        .may_be_short = true,
        .data = answer,
        .length = size,
    };
}

/* A target may refuse a question, which leaves the answer zero. A failure is not such a "no". */
static int ask(struct session *session, struct order *order, struct error *error)
{
    enum outcome outcome = session_run(session, order);
    if (outcome == OUTCOME_GOOD || outcome == OUTCOME_UNSUPPORTED)
        return 0;
    return fail(error, -EIO, "cannot use LUN %d: %s", order->lun, order_problem(order));
}

static int inquire(struct session *session, int lun, int page, uint8_t *answer, uint8_t size,
                   struct error *error)
{
    struct order order = question(lun, SCSI_OPCODE_INQUIRY, 6, answer, size);
    if (page != STANDARD_INQUIRY) {
        order.cdb[1] = 1;
        order.cdb[2] = page;
    }
    order.cdb[4] = size;
    return ask(session, &order, error);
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

int lun_product(struct session *session, int number, char product[LUN_PRODUCT_SIZE],
                struct error *error)
{
    uint8_t answer[36] = {0};
    product[0] = '\0';
    int result = check_reported(session, number, error)
                     ?: inquire(session, number, STANDARD_INQUIRY, answer, sizeof answer, error);
    if (result < 0)
        return result;
    bool refused = answer[4] == 0; /* the length of the rest */
    if (refused || answer[0] != SCSI_INQUIRY_PERIPHERAL_DEVICE_TYPE_DIRECT_ACCESS)
        return fail(error, -ENXIO, "the target has no disk at LUN %d", number);
    memcpy(product, answer + 16, LUN_PRODUCT_SIZE - 1);
    product[LUN_PRODUCT_SIZE - 1] = '\0';
    g_strchomp(product);
    return 0;
}

int lun_scan(struct session *session, struct error *error)
{
    for (uint32_t size = FIRST_REPORT_SIZE;;) {
        g_autofree uint8_t *report = g_malloc(size);
        struct order order = question(0, SCSI_OPCODE_REPORTLUNS, 12, report, size);
        scsi_set_uint32(order.cdb + 6, size);
        if (ask(session, &order, error) < 0)
            return fail(error, -EIO, "cannot list the LUNs: %s", order_problem(&order));
        if (order.outcome == OUTCOME_UNSUPPORTED)
            return 0;
        uint32_t needed = MIN(scsi_get_uint32(report) + UINT64_C(8), LUN_REPORT_MAX_SIZE);
        if (needed <= size) {
            session_set_luns(session, lun_table_new(report, order.answer.received));
            return 0;
        }
        size = needed;
    }
}

GArray *lun_list_disks(struct session *session)
{
    GArray *disks = g_array_new(false, false, sizeof(int));
    for (int number = -1; (number = lun_table_next(session_luns(session), number)) >= 0;) {
        char product[LUN_PRODUCT_SIZE];
        struct error ignored;
        if (lun_product(session, number, product, &ignored) != -ENXIO &&
            strcmp(product, WIRE_PRODUCT_ID) != 0)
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

static int read_name(struct session *session, struct lun *lun, struct error *error)
{
    uint8_t page[255];
    int result = inquire(session, lun->number, SCSI_INQUIRY_PAGECODE_DEVICE_IDENTIFICATION, page,
                         sizeof page, error);
    /* Only what names the LUN itself: the designators of ports differ from path to path. */
    size_t end = MIN(4u + scsi_get_uint16(page + 2), sizeof page);
    for (size_t at = 4; at + 4 <= end && at + 4 + page[at + 3] <= end; at += 4 + page[at + 3])
        if ((page[at + 1] & 0x30) == 0)
            lun->name_hash ^= wire_hash(page + at, 4 + page[at + 3]);
    return result;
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

    struct order order = question(lun->number, SCSI_OPCODE_MODESENSE6, 6, page, sizeof page);
    order.cdb[2] = SCSI_MODEPAGE_RETURN_ALL_PAGES;
    order.cdb[4] = sizeof page;
    lun->write_protected =
        session_run(session, &order) == OUTCOME_GOOD && (page[2] & WRITE_PROTECTED);
    return result;
}

int lun_describe(struct session *session, int number, struct lun *described, struct error *error)
{
    int result = check_reported(session, number, error);
    if (result < 0)
        return result;
    uint8_t answer[32];
    struct order order = question(number, SCSI_OPCODE_SERVICE_ACTION_IN, 16, answer, sizeof answer);
    order.cdb[1] = SCSI_READCAPACITY16;
    order.cdb[13] = sizeof answer;
    if (session_run(session, &order) == OUTCOME_UNSUPPORTED)
        return fail(error, -ENXIO, "the target has no disk at LUN %d", number);
    if (order.outcome != OUTCOME_GOOD)
        return fail(error, -EIO, "cannot use LUN %d: %s", number, order_problem(&order));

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

static int run(struct session *session, struct order order, const char *verb, struct error *error)
{
    if (session_run(session, &order) == OUTCOME_GOOD)
        return 0;
    return fail(error, order.outcome == OUTCOME_CONFLICT ? -EBUSY : -EIO, "cannot %s LUN %d: %s",
                verb, order.lun, order_problem(&order));
}

int lun_transfer(struct session *session, const struct lun *lun, bool writing, uint64_t offset,
                 uint8_t *data, uint32_t length, struct error *error)
{
    int result = 0;
    for (uint32_t done = 0; done < length && result == 0; done += lun->max_transfer) {
        struct order order = (writing ? order_write : order_read)(
            lun, offset + done, data + done, MIN(length - done, lun->max_transfer));
        result = run(session, order, writing ? "write to" : "read", error);
    }
    return result;
}

int lun_discard(struct session *session, const struct lun *lun, uint64_t offset, uint64_t length,
                struct error *error)
{
    /* A reconnect may have taken the limit away, and zero sectors can mean all that follow. */
    if (lun->max_discard == 0)
        return fail(error, -EOPNOTSUPP, "LUN %d no longer takes discards", lun->number);
    uint8_t zeros[MAX_SECTOR_SIZE] = {0};
    for (uint64_t done = 0; done < length; done += lun->max_discard) {
        uint64_t part = MIN(length - done, lun->max_discard);
        int result =
            run(session, order_discard(lun, offset + done, part, zeros), "discard on", error);
        if (result < 0)
            return result;
    }
    return lun_flush(session, lun, error);
}

int lun_flush(struct session *session, const struct lun *lun, struct error *error)
{
    return run(session, order_flush(lun), "flush", error);
}
