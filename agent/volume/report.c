#include "agent/volume/report.h"

#include <glib.h>
#include <inttypes.h>
#include <string.h>

#include "common/log.h"

static bool has_reason(enum health_verdict verdict)
{
    return verdict >= VERDICT_FAILING;
}

static void tell(struct health_report *report, const struct health *health)
{
    enum health_verdict verdict = health_verdict(health);
    const char *reason = health->reason.text;
    const char *loss = health->paths.count > 1 ? "left the path in use: " : "lost the target: ";
    struct feature *target = &report->stats->features.target;
    bool was_reconnecting = report->verdict == VERDICT_RECONNECTING;
    if (was_reconnecting && verdict < VERDICT_RECONNECTING)
        log_info("connected to the target again");
    switch (verdict) {
    case VERDICT_WELL:
        if (!was_reconnecting)
            log_info("the target %s again",
                     report->verdict == VERDICT_LATE ? "answers" : "stores writes");
        feature_set(target, FEATURE_ON, "connected");
        break;
    case VERDICT_LATE:
        log_warning("the target has not answered a command for %d s",
                    (int)(HEALTH_LATE_US / US_PER_SECOND));
        feature_set(target, FEATURE_FAILED, "the target does not answer a command; %s",
                    report->advice);
        break;
    case VERDICT_STUCK:
        feature_set(target, FEATURE_FAILED, "writes are stuck");
        break;
    case VERDICT_RECONNECTING:
        log_warning("%s%s", was_reconnecting ? "" : loss, reason);
        feature_set(target, FEATURE_FAILED, "reconnecting: %s", reason);
        break;
    case VERDICT_FAILING:
    case VERDICT_OUSTED:
        log_error("%s", reason);
        feature_set(target, FEATURE_FAILED, "%s", reason);
        break;
    }
}

void report_health(struct health_report *report, const struct health *health,
                   const struct health_load *load)
{
    uint64_t oldest_us = MIN(load->oldest_data_command_us, load->oldest_mailbox_command_us);
    stats_set(&report->stats->oldest_command_us, oldest_us == UINT64_MAX ? 0 : oldest_us);

    if (health->timed_out && !report->timed_out)
        log_error("no progress for %g s: I/O fails until the target is back",
                  (double)health->timeout_us / US_PER_SECOND);
    report->timed_out = health->timed_out;

    enum health_verdict verdict = health_verdict(health);
    if (verdict == report->verdict &&
        (!has_reason(verdict) || strcmp(health->reason.text, report->reason.text) == 0))
        return;
    tell(report, health);
    report->verdict = verdict;
    report->reason = health->reason;
}

void report_low_space(struct health_report *report, uint64_t now)
{
    log_warning("the target says that its thin pool is running out of space");
    stats_set(&report->stats->thin_warning_us, now);
}

void report_size(struct health_report *report, uint64_t size, uint64_t offered_size)
{
    uint64_t grown_size = offered_size > size ? offered_size : 0;
    if (grown_size == report->stats->grown_size)
        return;
    if (grown_size)
        log_info(GROWN_NOTICE, grown_size);
    stats_set(&report->stats->grown_size, grown_size);
}
