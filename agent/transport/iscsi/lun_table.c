#include "agent/transport/iscsi/lun_table.h"

#include <iscsi/scsi-lowlevel.h>
#include <string.h>

#define FLAT_SPACE 0x4000
#define ADDRESSES (2 * FLAT_SPACE) /* the methods above these two address no disks by number */
#define PERIPHERAL_MAX 255
#define ENTRY_SIZE 8

struct lun_table {
    bool reported[ADDRESSES];
};

struct lun_table *lun_table_new(const uint8_t *report, size_t size)
{
    static const uint8_t no_further_level[ENTRY_SIZE - 2];
    struct lun_table *table = g_new0(struct lun_table, 1);
    size_t end = size < ENTRY_SIZE ? 0 : MIN(size, ENTRY_SIZE + (size_t)scsi_get_uint32(report));
    for (size_t at = ENTRY_SIZE; at + ENTRY_SIZE <= end; at += ENTRY_SIZE) {
        uint16_t address = scsi_get_uint16(report + at);
        if (address < ADDRESSES &&
            memcmp(report + at + 2, no_further_level, sizeof no_further_level) == 0)
            table->reported[address] = true;
    }
    return table;
}

void lun_table_free(struct lun_table *table)
{
    g_free(table);
}

bool lun_table_has(const struct lun_table *table, int number)
{
    return table->reported[number] || table->reported[number | FLAT_SPACE];
}

int lun_table_next(const struct lun_table *table, int number)
{
    /* A flat address goes by its short number, unless that is another LUN's. */
    while (table && ++number < ADDRESSES)
        if (number < FLAT_SPACE ? lun_table_has(table, number)
                                : table->reported[number] && table->reported[number - FLAT_SPACE])
            return number;
    return -1;
}

uint16_t lun_table_address(const struct lun_table *table, int number)
{
    bool flat =
        table && lun_table_has(table, number) ? !table->reported[number] : number > PERIPHERAL_MAX;
    return flat ? number | FLAT_SPACE : number;
}
