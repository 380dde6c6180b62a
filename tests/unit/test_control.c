#include "tests/unit/unit.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "agent/control/report.h"
#include "cli/extent_list.h"
#include "common/util.h"

static int parse(const char *line, enum request *request, uint64_t *limit_us)
{
    struct error error;
    g_autofree struct request_extents *extents = NULL;
    return request_parse(line, strlen(line), request, limit_us, &extents, &error);
}

static void only_a_freeze_takes_a_limit(void **state)
{
    (void)state;
    enum request request;
    uint64_t limit_us;
    assert_int_equal(parse("freeze 1500000\n", &request, &limit_us), 0);
    assert_true(request == REQUEST_FREEZE && limit_us == 1500000);
    assert_int_equal(parse("freeze\n", &request, &limit_us), 0);
    assert_true(request == REQUEST_FREEZE && limit_us == REQUEST_NO_LIMIT);

    static const char *const wrong[] = {
        "", "freeze 5", "freeze -5\n", "freeze 5s\n", "freeze 99999999999999999999\n", "thaw 5\n",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(wrong); i++)
        assert_true(parse(wrong[i], &request, &limit_us) < 0);
}

static void the_longest_request_fits_and_comes_back(void **state)
{
    (void)state;
    struct request_extents sent = {.count = REQUEST_EXTENTS_MOST};
    for (size_t i = 0; i < sent.count; i++)
        sent.items[i] = (struct device_extent){UINT64_MAX / 3 * 2 + i, UINT64_MAX / 4};
    g_autofree char *line = request_format_extents(REQUEST_DROP, &sent);
    for (size_t size = 0; size <= strlen(line); size++)
        assert_int_equal(request_has_ended(line, size), size == strlen(line));

    enum request request;
    uint64_t limit_us;
    g_autofree struct request_extents *received = NULL;
    struct error error;
    assert_int_equal(request_parse(line, strlen(line), &request, &limit_us, &received, &error), 0);
    assert_int_equal(request, REQUEST_DROP);
    assert_memory_equal(received, &sent, sizeof sent);

    line[strlen(line) - 1] = '\0';
    g_autofree char *longer = g_strconcat(line, " 1 1\n", NULL);
    assert_true(parse(longer, &request, &limit_us) < 0);
}

static void the_texts_of_a_restart_stay_text(void **state)
{
    (void)state;
    struct restart_request sent = {"/a b/100%\n\xff", "", "absorb=\"*.a b\",memory=1G\nstop force"};
    g_autofree char *line = request_format_restart(&sent);
    for (size_t size = 0; size <= strlen(line); size++)
        assert_int_equal(request_has_ended(line, size), size == strlen(line));
    enum request request;
    assert_int_equal(parse(line, &request, &(uint64_t){0}), 0);
    assert_int_equal(request, REQUEST_RESTART);
    g_auto(RestartRequest) received = request_parse_restart(line);
    assert_string_equal(received.directory, sent.directory);
    assert_string_equal(received.config_path, sent.config_path);
    assert_string_equal(received.list, sent.list);
    assert_true(parse("restart / a b c\n", &request, &(uint64_t){0}) < 0);
}

static void extents_are_bounded(void **state)
{
    (void)state;
    enum request request;
    uint64_t limit_us;
    assert_int_equal(parse("keep 0 16777215 4096 1\n", &request, &limit_us), 0);
    assert_int_equal(parse("drop 0 18446744073709551615\n", &request, &limit_us), 0);
    static const char *const wrong[] = {
        "keep 0 16777216 4096 1\n",
        "drop 1 18446744073709551615\n",
        "keep 5\n",
        "keep 5 0\n",
        "keep -1 1\n",
        "keep 1  1\n",
        "keep 1 1 \n",
        "drop a b\n",
        "cache 1 1\n",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(wrong); i++)
        assert_true(parse(wrong[i], &request, &limit_us) < 0);
}

static void a_reply_can_bring_a_descriptor(void **state)
{
    (void)state;
    int ends[2], passed_fd = -1;
    struct error error;
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    assert_true(reply_send(ends[0], NULL));
    assert_int_equal(reply_receive_descriptor(ends[1], UINT64_MAX, NULL, &passed_fd, &error),
                     -EBADMSG);
    assert_int_equal(reply_send_descriptor(ends[0], ends[0]), 0);
    assert_true(reply_send(ends[0], NULL));
    assert_int_equal(reply_receive_descriptor(ends[1], UINT64_MAX, NULL, &passed_fd, &error), 0);
    assert_int_equal(fcntl(passed_fd, F_GETFD), FD_CLOEXEC);
    close(passed_fd);
    close(ends[0]);
    close(ends[1]);
}

static void extents_that_touch_or_overlap_become_one(void **state)
{
    (void)state;
    static const struct device_extent given[] = {{50, 10}, {0, 10}, {20, 20}, {10, 5},
                                                 {25, 5},  {45, 0}, {35, 6},  {50, 10}};
    static const struct device_extent merged[] = {{0, 15}, {20, 21}, {50, 10}};
    g_autoptr(GArray) list = extent_list_new();
    assert_int_equal(extent_list_merge(list), 0);
    for (size_t i = 0; i < G_N_ELEMENTS(given); i++)
        extent_list_add(list, given[i].offset, given[i].length);
    assert_int_equal(extent_list_merge(list), 46);
    assert_int_equal(list->len, G_N_ELEMENTS(merged));
    assert_memory_equal(list->data, merged, sizeof merged);
}

static void slices_are_valid_requests_and_cover_the_list(void **state)
{
    (void)state;
    g_autoptr(GArray) list = extent_list_new();
    for (uint64_t i = 0; i < 200; i++)
        extent_list_add(list, i * 8 * KIB, 4 * KIB);
    extent_list_add(list, 9 * MIB + KIB, 100 * MIB);
    uint64_t bytes = extent_list_merge(list);

    for (enum request request = REQUEST_KEEP; request <= REQUEST_DROP; request++) {
        g_autoptr(GArray) sent = extent_list_new();
        struct request_extents slice;
        unsigned requests = 0;
        for (struct extent_cursor at = {0}; extent_list_next(list, request, &at, &slice);) {
            g_autofree char *line = request_format_extents(request, &slice);
            enum request parsed;
            uint64_t limit_us;
            assert_int_equal(parse(line, &parsed, &limit_us), 0);
            g_array_append_vals(sent, slice.items, slice.count);
            requests++;
        }
        assert_int_equal(requests, request == REQUEST_KEEP ? 10 : 4);
        assert_int_equal(extent_list_merge(sent), bytes);
        assert_memory_equal(sent->data, list->data, list->len * sizeof(struct device_extent));
    }
}

static void every_failed_feature_is_named(void **state)
{
    (void)state;
    g_autofree struct stats *stats = g_new0(struct stats, 1);
    feature_set(&stats->features.bpf, FEATURE_PENDING, "soon");
    assert_null(report_failures(stats));
#define X(name)                                                       \
    {                                                                 \
        feature_set(&stats->features.name, FEATURE_FAILED, "broken"); \
        g_autofree char *failures = report_failures(stats);           \
        assert_true(g_str_has_suffix(failures, #name ": broken"));    \
        assert_true(g_str_has_prefix(failures, "volume: broken"));    \
    }
    STATS_FEATURES(X)
#undef X
}

static double seconds(json_object *report, const char *key)
{
    return json_object_get_double(json_object_object_get(report, key));
}

static void moments_are_reported_as_ages(void **state)
{
    (void)state;
    g_autofree struct stats *stats = g_new0(struct stats, 1);
    static const struct record record;
    g_autoptr(json_object) calm = report_stats(&record, stats), warnings = json_object_new_array();
    report_add_warnings(warnings, stats);
    assert_true(seconds(calm, "oldest_command_seconds") == 0 && json_count(warnings) == 0);
    assert_null(json_object_object_get(calm, "thin_warning_seconds"));

    uint64_t start_us = now_us();
    stats->oldest_command_us = start_us - 3 * US_PER_SECOND;
    stats->thin_warning_us = start_us - 2 * US_PER_SECOND;
    latency_record(&stats->read_latency, 700);
    g_autoptr(json_object) report = report_stats(&record, stats);
    double slack = (double)(now_us() - start_us) / US_PER_SECOND + 0.001;
    assert_true(G_APPROX_VALUE(seconds(report, "oldest_command_seconds"), 3, slack));
    assert_true(G_APPROX_VALUE(seconds(report, "thin_warning_seconds"), 2, slack));
    assert_int_equal(json_get_number(json_object_object_get(report, "read_latency"), "p99_us"),
                     1024);
    report_add_warnings(warnings, stats);
    assert_non_null(strstr(json_text_at(warnings, 0), "thin pool"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_a_freeze_takes_a_limit),
        cmocka_unit_test(the_longest_request_fits_and_comes_back),
        cmocka_unit_test(the_texts_of_a_restart_stay_text),
        cmocka_unit_test(extents_are_bounded),
        cmocka_unit_test(a_reply_can_bring_a_descriptor),
        cmocka_unit_test(extents_that_touch_or_overlap_become_one),
        cmocka_unit_test(slices_are_valid_requests_and_cover_the_list),
        cmocka_unit_test(every_failed_feature_is_named),
        cmocka_unit_test(moments_are_reported_as_ages),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
