/*
 * LUN numbers, and the addresses that stand for them on the wire. SAM has 0 to 255 as they are, and
 * larger numbers in flat space, with bit 14 set. tgt follows that; LIO uses every number as it is,
 * and some arrays use flat space throughout. REPORT LUNS tells which. No I/O.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* The most that REPORT LUNS can usefully say: a header, and eight bytes for each address. */
#define LUN_REPORT_MAX_SIZE (8 + 8 * 0x8000)

struct lun_table;

/* From the answer to REPORT LUNS. Leaves out addresses of several levels. */
struct lun_table *lun_table_new(const uint8_t *report, size_t size);
void lun_table_free(struct lun_table *table);

/* The lowest number in the table above `number`, or -1. Start from -1. NULL is empty. */
int lun_table_next(const struct lun_table *table, int number);

bool lun_table_has(const struct lun_table *table, int number);

/* As the target reported it. For any other number, or with a NULL table, as SAM says. */
uint16_t lun_table_address(const struct lun_table *table, int number);
