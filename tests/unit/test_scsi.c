#include "tests/unit/unit.h"

#include <iscsi/scsi-lowlevel.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "agent/transport/iscsi/lun_table.h"
#include "agent/transport/iscsi/scsi_command.h"

#define SCSI_RESPONSE 0x21
#define DATA_IN 0x25
#define FINAL 0x80
#define UNDERFLOW 0x02
#define HAS_STATUS 0x01
#define CHECK_CONDITION 0x02
#define LENGTH 1024

static const struct lun lun = {.sector_size = 512};
static uint8_t buffer[LENGTH];

static void add_data(struct scsi_command *command, uint32_t offset, uint32_t length, uint8_t flags)
{
    uint8_t header[PDU_HEADER_SIZE] = {DATA_IN, flags};
    scsi_set_uint32(header + 4, length);
    scsi_set_uint32(header + 40, offset);
    answer_add_pdu(&command->answer, header);
}

static enum outcome respond(struct scsi_command command, uint8_t response, uint8_t status,
                            uint32_t residual)
{
    uint8_t header[PDU_HEADER_SIZE] = {SCSI_RESPONSE, FINAL | (residual ? UNDERFLOW : 0), response,
                                       status};
    scsi_set_uint32(header + 44, residual);
    answer_add_pdu(&command.answer, header);
    scsi_command_judge(&command);
    return command.outcome;
}

static struct scsi_command a_write(void)
{
    return scsi_command_write(&lun, 0, buffer, LENGTH);
}

static struct scsi_command with_sense(struct scsi_command command, uint8_t format, uint8_t key,
                                      uint16_t code)
{
    uint8_t segment[20] = {0, sizeof segment - 2, format};
    bool fixed = (format & 0x7e) == 0x70;
    segment[fixed ? 4 : 3] = key;
    scsi_set_uint16(segment + (fixed ? 14 : 4), code);
    answer_add_sense(&command.answer, segment, sizeof segment);
    return command;
}

static void only_good_from_a_command_that_completed_is_good(void **state)
{
    (void)state;
    for (int status = 0; status < 256; status++) {
        enum outcome wanted = status == 0x00                     ? OUTCOME_GOOD
                              : status == 0x08 || status == 0x28 ? OUTCOME_RETRY
                              : status == 0x18                   ? OUTCOME_CONFLICT
                              : status == 0x02                   ? OUTCOME_ABORTED
                                                                 : OUTCOME_RESET;
        assert_int_equal(respond(a_write(), 0, status, 0), wanted);
        for (int response = 1; response < 256; response++)
            assert_int_equal(respond(a_write(), response, status, 0), OUTCOME_ABORTED);
    }
    struct scsi_command unanswered = a_write();
    scsi_command_judge(&unanswered);
    assert_int_equal(unanswered.outcome, OUTCOME_LOST);
}

static void each_sense_has_its_outcome(void **state)
{
    (void)state;
    static const struct {
        uint8_t key;
        uint16_t code;
        enum outcome outcome;
    } table[] = {
        {0x0, 0x0000, OUTCOME_ABORTED},     {0x1, 0x1701, OUTCOME_GOOD},
        {0x2, 0x0400, OUTCOME_RETRY},       {0x2, 0x0401, OUTCOME_RETRY},
        {0x2, 0x040a, OUTCOME_RETRY},       {0x2, 0x0402, OUTCOME_UNAVAILABLE},
        {0x2, 0x0403, OUTCOME_UNAVAILABLE}, {0x2, 0x040b, OUTCOME_UNAVAILABLE},
        {0x2, 0x040c, OUTCOME_UNAVAILABLE}, {0x2, 0x0412, OUTCOME_UNAVAILABLE},
        {0x2, 0x0800, OUTCOME_FAILED},      {0x2, 0x3a00, OUTCOME_FAILED},
        {0x3, 0x0c00, OUTCOME_FAILED},      {0x4, 0x4400, OUTCOME_FAILED},
        {0x5, 0x2000, OUTCOME_UNSUPPORTED}, {0x5, 0x2500, OUTCOME_UNSUPPORTED},
        {0x6, 0x2800, OUTCOME_RESET},       {0x6, 0x2900, OUTCOME_RESET},
        {0x6, 0x2907, OUTCOME_RESET},       {0x6, 0x2a01, OUTCOME_RESET},
        {0x6, 0x2a03, OUTCOME_RESET},       {0x6, 0x2a05, OUTCOME_RESET},
        {0x6, 0x2a06, OUTCOME_RETRY},       {0x6, 0x2a09, OUTCOME_RETRY},
        {0x6, 0x2f00, OUTCOME_RESET},       {0x6, 0x3807, OUTCOME_RETRY},
        {0x6, 0x3f03, OUTCOME_RESET},       {0x6, 0x3f0e, OUTCOME_LUNS_CHANGED},
        {0x7, 0x2707, OUTCOME_FAILED},      {0x8, 0x0000, OUTCOME_FAILED},
        {0x9, 0x0000, OUTCOME_FAILED},      {0xa, 0x0000, OUTCOME_FAILED},
        {0xb, 0x4705, OUTCOME_ABORTED},     {0xc, 0x0000, OUTCOME_FAILED},
        {0xd, 0x0000, OUTCOME_FAILED},      {0xe, 0x1d00, OUTCOME_FAILED},
        {0xf, 0x0000, OUTCOME_FAILED},
    };
    static const uint8_t current[] = {0x70, 0xf0, 0x72}, not_current[] = {0x71, 0x73, 0x00, 0x7f};
    for (size_t i = 0; i < G_N_ELEMENTS(table); i++) {
        for (size_t j = 0; j < sizeof current; j++) {
            struct scsi_command command =
                with_sense(a_write(), current[j], table[i].key, table[i].code);
            assert_int_equal(respond(command, 0, CHECK_CONDITION, 0), table[i].outcome);
        }
        for (size_t j = 0; j < sizeof not_current; j++) {
            struct scsi_command command =
                with_sense(a_write(), not_current[j], table[i].key, table[i].code);
            assert_int_equal(respond(command, 0, CHECK_CONDITION, 0),
                             not_current[j] == 0x71 || not_current[j] == 0x73 ? OUTCOME_RESET
                                                                              : OUTCOME_ABORTED);
        }
    }
}

static void a_flush_is_excused_only_by_a_lun_that_knows_none(void **state)
{
    (void)state;
    struct scsi_command unknown = with_sense(scsi_command_flush(&lun), 0x70, 0x5, 0x2000);
    struct scsi_command malformed = with_sense(scsi_command_flush(&lun), 0x70, 0x5, 0x2400);
    struct scsi_command deferred = with_sense(scsi_command_flush(&lun), 0x71, 0x5, 0x2000);
    assert_int_equal(respond(unknown, 0, CHECK_CONDITION, 0), OUTCOME_GOOD);
    assert_int_equal(respond(unknown, 1, CHECK_CONDITION, 0), OUTCOME_ABORTED);
    assert_int_equal(respond(malformed, 0, CHECK_CONDITION, 0), OUTCOME_UNSUPPORTED);
    assert_int_equal(respond(deferred, 0, CHECK_CONDITION, 0), OUTCOME_RESET);
}

static void sense_data_ends_where_the_target_says(void **state)
{
    (void)state;
    struct answer answer = {0};
    answer_add_sense(&answer, (const uint8_t[]){0, 2, 0x70, 0, 0x01}, 5);
    assert_int_equal(answer.sense_key, 0);
    answer_add_sense(&answer, (const uint8_t[]){0, 18, 0x70, 0, 0x03}, 5);
    assert_int_equal(answer.sense_key, 3);
    assert_int_equal(answer.sense_code, 0);
}

static void data_that_did_not_move_is_a_failure(void **state)
{
    (void)state;
    assert_int_equal(respond(a_write(), 0, 0, 512), OUTCOME_FAILED);
    assert_int_equal(respond(with_sense(a_write(), 0x70, 1, 0), 0, CHECK_CONDITION, 512),
                     OUTCOME_FAILED);

    struct scsi_command read = scsi_command_read(&lun, 0, buffer, LENGTH), question = read;
    question.may_be_short = true;
    assert_int_equal(respond(read, 0, 0, 0), OUTCOME_FAILED);
    assert_int_equal(respond(question, 0, 0, LENGTH), OUTCOME_FAILED);
    add_data(&question, 0, 36, 0);
    assert_int_equal(respond(question, 0, 0, LENGTH - 36), OUTCOME_GOOD);

    add_data(&read, 0, 512, 0);
    add_data(&read, 0, 512, 0);
    assert_int_equal(respond(read, 0, 0, 0), OUTCOME_FAILED);
    add_data(&read, 512, 512, FINAL | HAS_STATUS);
    scsi_command_judge(&read);
    assert_int_equal(read.outcome, OUTCOME_GOOD);
}

static void note_opcode(void *opcodes, const uint8_t header[PDU_HEADER_SIZE])
{
    g_string_append_c(opcodes, (char)header[0]);
}

/* As libiscsi does: each header with its digest by recv(), and data by readv(). */
static void receive_in_steps(const int ends[2], size_t size, size_t step, bool is_header)
{
    uint8_t bytes[64];
    for (size_t done = 0; done < size;) {
        size_t count = MIN(step, size - done);
        assert_int_equal(write(ends[1], buffer + done, count), count);
        struct iovec halves[] = {{bytes, 1}, {bytes + 1, size - done - 1}};
        assert_int_equal(
            is_header ? recv(ends[0], bytes, size - done, 0) : readv(ends[0], halves, 2), count);
        done += count;
    }
}

static void the_tap_finds_each_header_however_the_bytes_arrive(void **state)
{
    (void)state;
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    for (size_t digest = 0; digest <= 4; digest += 4)
        for (size_t step = 1; step <= 64; step++) {
            g_autoptr(GString) opcodes = g_string_new(NULL);
            struct tap tap = {.fd = ends[0], .on_header = note_opcode, .context = opcodes};
            tap_watch(&tap);
            for (uint8_t length = 0; length < 52; length += 17) {
                memset(buffer, 0, sizeof buffer);
                buffer[0] = 'a' + length / 17;
                buffer[7] = length;
                receive_in_steps(ends, PDU_HEADER_SIZE + digest, step, true);
                receive_in_steps(ends, (length + 3) & ~3, step, false);
            }
            tap_watch(NULL);
            assert_string_equal(opcodes->str, "abcd");
        }
    close(ends[0]);
    close(ends[1]);
}

static struct lun_table *table_of(const uint32_t *addresses, size_t count)
{
    uint8_t report[64] = {0};
    scsi_set_uint32(report, 8 * count);
    for (size_t i = 0; i < count; i++)
        scsi_set_uint32(report + 8 + 8 * i, addresses[i]);
    return lun_table_new(report, sizeof report);
}

static void luns_are_addressed_as_the_target_reports_them(void **state)
{
    (void)state;
    assert_int_equal(lun_table_address(NULL, 255), 0x00ff);
    assert_int_equal(lun_table_address(NULL, 257), 0x4101);

    /* Peripheral; flat, large and small; LIO's; both ways; two levels; well known. */
    const uint32_t reported[] = {0x00010000, 0x41010000, 0x40050000, 0x012c0000,
                                 0x412c0000, 0x00070001, 0xc1010000};
    struct lun_table *table = table_of(reported, G_N_ELEMENTS(reported));
    static const int pairs[][2] = {
        {1, 0x0001}, {5, 0x4005}, {257, 0x4101}, {300, 0x012c}, {16684, 0x412c}};
    int number = -1;
    for (size_t i = 0; i < G_N_ELEMENTS(pairs); i++) {
        assert_int_equal(number = lun_table_next(table, number), pairs[i][0]);
        assert_int_equal(lun_table_address(table, number), pairs[i][1]);
    }
    assert_int_equal(lun_table_next(table, number), -1);
    assert_true(lun_table_has(table, 16641) && lun_table_address(table, 16641) == 0x4101);
    assert_false(lun_table_has(table, 0) || lun_table_has(table, 7) || lun_table_has(table, 513));
    lun_table_free(table);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_good_from_a_command_that_completed_is_good),
        cmocka_unit_test(each_sense_has_its_outcome),
        cmocka_unit_test(a_flush_is_excused_only_by_a_lun_that_knows_none),
        cmocka_unit_test(sense_data_ends_where_the_target_says),
        cmocka_unit_test(data_that_did_not_move_is_a_failure),
        cmocka_unit_test(the_tap_finds_each_header_however_the_bytes_arrive),
        cmocka_unit_test(luns_are_addressed_as_the_target_reports_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
