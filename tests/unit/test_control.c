#include "tests/unit/unit.h"

#include <string.h>

#include "agent/control/report.h"
#include "common/util.h"

static int parse(const char *line, enum request *request, uint64_t *limit_us)
{
    struct error error;
    return request_parse(line, strlen(line), request, limit_us, &error);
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
        cmocka_unit_test(every_failed_feature_is_named),
        cmocka_unit_test(moments_are_reported_as_ages),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
