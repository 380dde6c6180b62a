/* The volume's wiring: it owns the parts, hands each request to one, and gives each its turn. */
#include "agent/volume/volume.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>

#include "agent/volume/bad_blocks.h"
#include "agent/volume/batch_lane.h"
#include "agent/volume/checks.h"
#include "agent/volume/fetches.h"
#include "agent/volume/growth.h"
#include "agent/volume/pacer.h"
#include "agent/volume/path_report.h"
#include "agent/volume/proof.h"
#include "agent/volume/report.h"
#include "agent/volume/saved_volume.h"
#include "common/log.h"

#define MAX_UNFLUSHED_US US_PER_SECOND

/* Longer than a reset of a bus or a switch of paths; all syncs wait this long for a new bad block.
 */
#define BAD_BLOCK_PATIENCE_US (3 * US_PER_SECOND)

/* Each part calls only those above it. */
struct volume {
    struct volume_config config;
    bool ending;
    bool taking_over; /* the first connection after a restart is under way, which is no fault */

    struct queue queue;
    struct cache cache;
    struct samples samples;
    struct pacer pacer;
    struct health health;
    struct health_report report;
    struct path_report path_report;
    struct dispatch dispatch;

    struct discards discards;
    struct readahead readahead;
    struct cache_reads cache_reads;
    struct reads reads;
    struct fetches fetches;
    struct writes writes;
    struct flushes flushes;
    struct growth growth;
    struct polls polls;
    struct volume_mailbox mailbox;
    struct checks checks;
    struct bad_blocks bad_blocks;
    struct sector_lane sector_lane;
    struct batch_lane batch_lane;
    struct proof proof;
};

static void wire_requests(struct volume *volume)
{
    const struct options *options = volume->config.options;
    struct stats *stats = volume->config.stats;
    struct channel *channel = volume->config.channel;
    volume->readahead = (struct readahead){.cache = &volume->cache};
    volume->cache_reads = (struct cache_reads){.readahead = &volume->readahead,
                                               .cache = &volume->cache,
                                               .health = &volume->health,
                                               .discards = &volume->discards};
    volume->reads = (struct reads){.from_cache = &volume->cache_reads,
                                   .dispatch = &volume->dispatch,
                                   .queue = &volume->queue,
                                   .cache = &volume->cache,
                                   .discards = &volume->discards,
                                   .stats = stats};
    volume->fetches = (struct fetches){.reads = &volume->reads, .disk = &volume->cache.disk};
    volume->writes = (struct writes){.queue = &volume->queue,
                                     .cache = &volume->cache,
                                     .samples = &volume->samples,
                                     .options = options,
                                     .stats = stats,
                                     .hints = volume->config.hints,
                                     .search = {.cache = &volume->cache, .queue = &volume->queue},
                                     .queued_sequence = &channel->queued_sequence,
                                     .patch_backlog = pacer_backlog(volume->pacer.rate)};
    volume->discards = (struct discards){.dispatch = &volume->dispatch,
                                         .queue = &volume->queue,
                                         .cache = &volume->cache,
                                         .samples = &volume->samples,
                                         .queued_sequence = &channel->queued_sequence};
    volume->flushes = (struct flushes){
        .dispatch = &volume->dispatch,
        .health = &volume->health,
        .queue = &volume->queue,
        .samples = &volume->samples,
        .discards = &volume->discards,
        .stats = stats,
        .durable_sequence = &channel->durable_sequence,
        .interval_us = MIN(MAX_UNFLUSHED_US, MIN(options->max_age_us, options->timeout_us) / 4),
        .memory_limit = options_queue_bytes(options)};
    volume->growth = (struct growth){.dispatch = &volume->dispatch, .channel = channel};
}

static void wire_checks(struct volume *volume)
{
    const struct options *options = volume->config.options;
    volume->polls = (struct polls){.dispatch = &volume->dispatch};
    volume->mailbox = (struct volume_mailbox){.dispatch = &volume->dispatch,
                                              .health = &volume->health,
                                              .feature = &volume->config.stats->features.mailbox,
                                              .key = &volume->config.key,
                                              .wanted = options->mailbox};
    volume->checks = (struct checks){.dispatch = &volume->dispatch,
                                     .health = &volume->health,
                                     .mailbox = &volume->mailbox,
                                     .samples = &volume->samples,
                                     .queue = &volume->queue,
                                     .source = options->source.text};
    volume->bad_blocks =
        (struct bad_blocks){.dispatch = &volume->dispatch,
                            .health = &volume->health,
                            .queue = &volume->queue,
                            .samples = &volume->samples,
                            .channel = volume->config.channel,
                            .patience_us = MIN(BAD_BLOCK_PATIENCE_US, options->timeout_us / 2)};
}

static void wire_lanes(struct volume *volume)
{
    volume->sector_lane = (struct sector_lane){.dispatch = &volume->dispatch,
                                               .queue = &volume->queue,
                                               .cache = &volume->cache,
                                               .reads = &volume->reads,
                                               .discards = &volume->discards,
                                               .stats = volume->config.stats};
    volume->batch_lane = (struct batch_lane){.dispatch = &volume->dispatch,
                                             .queue = &volume->queue,
                                             .cache = &volume->cache,
                                             .mailbox = &volume->mailbox,
                                             .flushes = &volume->flushes,
                                             .polls = &volume->polls,
                                             .reads = &volume->reads,
                                             .discards = &volume->discards,
                                             .options = volume->config.options,
                                             .stats = volume->config.stats};
    batch_lane_init(&volume->batch_lane);
    volume->proof = (struct proof){.dispatch = &volume->dispatch,
                                   .mailbox = &volume->mailbox,
                                   .queue = &volume->queue,
                                   .cache = &volume->cache,
                                   .reads = &volume->reads,
                                   .discards = &volume->discards,
                                   .sector_lane = &volume->sector_lane};
}

/* Fingerprints cost memory, so they begin only when a mailbox turns up that can check them. */
static void follow_mailbox(struct volume *volume)
{
    if (mailbox_key(&volume->mailbox))
        cache_start_fingerprints(&volume->cache);
}

struct volume *volume_new(const struct volume_config *config, const struct mailbox_finding *mailbox,
                          uint64_t now)
{
    const struct options *options = config->options;
    const struct capabilities *lun = &config->transport->capabilities;
    struct volume *volume = g_new0(struct volume, 1);
    volume->config = *config;
    queue_init(&volume->queue, lun->writes_any_bytes ? 1 : lun->write_unit);
    volume->cache = (struct cache){.options = options,
                                   .stats = config->stats,
                                   .classes = config->classes,
                                   .seed = config->cache_seed};
    cache_init(&volume->cache, config->cache_disk);
    volume->pacer = pacer_new();
    volume->health = health_new(options->timeout_us);
    health_set_paths(&volume->health, config->transport->path_count, config->transport->first_path,
                     now);
    volume->report =
        (struct health_report){.stats = config->stats, .advice = config->transport->advice};
    volume->path_report = path_report_new(options, config->stats, &volume->health.paths, now);
    volume->dispatch = (struct dispatch){.transport = config->transport, .health = &volume->health};
    wire_requests(volume);
    wire_checks(volume);
    wire_lanes(volume);

    if (options_fingerprint_bytes(options) > 0)
        volume->mailbox.fingerprints = &config->stats->features.fingerprints;
    mailbox_adopt(&volume->mailbox, mailbox, now);
    follow_mailbox(volume);
    feature_set(&config->stats->features.target, FEATURE_ON, "connected");
    config->channel->patch_rate = volume->pacer.rate;
    config->channel->keep_limit = cache_keep_limit(&volume->cache);
    config->channel->size = lun->size;
    config->channel->sector_size = lun->write_unit;
    return volume;
}

static void fail_writers(struct volume *volume)
{
    writes_fail(&volume->writes);
    flushes_fail(&volume->flushes);
    discards_fail(&volume->discards, UINT64_MAX);
    growth_fail(&volume->growth, UINT64_MAX);
}

void volume_free(struct volume *volume)
{
    assert(dispatch_load(&volume->dispatch).commands == 0);
    cache_reads_conclude(&volume->cache_reads, &volume->reads.waiting, UINT64_MAX, &(uint64_t){0});
    readahead_clear(&volume->readahead);
    requests_fail(&volume->fetches.waiting, UINT64_MAX);
    fail_writers(volume);
    discards_clear(&volume->discards);
    reads_fail(&volume->reads, UINT64_MAX);
    batch_lane_clear(&volume->batch_lane);
    cache_clear(&volume->cache);
    queue_clear(&volume->queue);
    g_free(volume);
}

void volume_set_superblock(struct volume *volume, const struct binding *binding)
{
    samples_set_superblock(&volume->samples, binding->uuid_offset, binding->superblock,
                           sizeof binding->superblock);
}

void volume_expect_barriers(struct volume *volume)
{
    mailbox_report_barriers(&volume->mailbox, &volume->config.stats->features.barriers);
}

int volume_keep_range(struct volume *volume, uint64_t offset, uint64_t length)
{
    return cache_keep(&volume->cache, offset, length);
}

int volume_drop_range(struct volume *volume, uint64_t offset, uint64_t length)
{
    return cache_drop(&volume->cache, offset, length);
}

static int refusal(const struct volume *volume, enum request_kind kind)
{
    const struct health *health = &volume->health;
    bool is_read = kind == REQUEST_READ || kind == REQUEST_FETCH;
    bool is_write = kind == REQUEST_WRITE || kind == REQUEST_PATCH;
    if ((kind == REQUEST_FLUSH || kind == REQUEST_BARRIER) && queue_is_flushed(&volume->queue))
        return 0;
    if ((is_write || kind == REQUEST_DISCARD) &&
        (volume->config.inspecting || volume->config.options->read_only))
        return -EROFS;
    if (volume->ending || (is_read ? health_fails_reads : health_fails_writes)(health))
        return -EIO;
    return is_write && writes_would_pile_up(&volume->writes, health_is_failing(health)) ? -EIO : 0;
}

void volume_submit(struct volume *volume, struct request request, uint64_t now)
{
    request.arrived_us = now;
    if (request.kind == REQUEST_BARRIER && !mailbox_takes_barriers(&volume->mailbox))
        request.kind = REQUEST_FLUSH;
    if (request.kind == REQUEST_GROW)
        error_set(&volume->config.channel->grow_error, "the target does not answer");
    int result = refusal(volume, request.kind);
    if (result < 0) {
        request_answer(&request, result, NULL);
        return;
    }
    switch (request.kind) {
    case REQUEST_READ:
        reads_submit(&volume->reads, &request);
        break;
    case REQUEST_FETCH:
        fetches_submit(&volume->fetches, &request);
        break;
    case REQUEST_WRITE:
    case REQUEST_PATCH:
        flushes_note_write(&volume->flushes, now);
        writes_submit(&volume->writes, &request, dispatch_lun(&volume->dispatch)->size);
        break;
    case REQUEST_FLUSH:
        log_debug("volume: a flush waits for piece %" PRIu64, volume->queue.last_sequence);
        flushes_submit(&volume->flushes, &request);
        break;
    case REQUEST_BARRIER:
        flushes_submit_barrier(&volume->flushes, &request);
        break;
    case REQUEST_DISCARD:
        flushes_note_write(&volume->flushes, now);
        discards_submit(&volume->discards, &request);
        break;
    case REQUEST_GROW:
        cache_forget_all(&volume->cache); /* the storage host may have changed the partitions */
        growth_submit(&volume->growth, &request);
        break;
    }
}

bool volume_takes_requests(const struct volume *volume)
{
    return writes_have_room_to_wait(&volume->writes);
}

/* The target's cache may have lost anything that no flush has covered. */
static void replay(struct volume *volume)
{
    cache_forget_all(&volume->cache);
    batch_lane_replay(&volume->batch_lane);
    discards_replay(&volume->discards);
    flushes_replay(&volume->flushes);
    stats_add(&volume->config.stats->replays, !queue_is_flushed(&volume->queue));
    queue_set_mailbox(&volume->queue, volume->mailbox.state == MAILBOX_READY);
    queue_replay(&volume->queue);
}

static void act(struct volume *volume, enum health_action action, uint64_t now)
{
    struct transport *transport = volume->config.transport;
    switch (action) {
    case ACTION_DISCONNECT:
        transport->operations->disconnect(transport, volume->health.reason.text);
        break;
    case ACTION_REPLAY_AFTER_RECONNECT:
        stats_add(&volume->config.stats->reconnects, !volume->taking_over);
        volume->taking_over = false;
        proof_reset(&volume->proof);
        replay(volume);
        break;
    case ACTION_REPLAY_AFTER_FAILURE:
        stats_add(&volume->config.stats->target_errors, 1);
        bad_blocks_search(&volume->bad_blocks, now);
        replay(volume);
        break;
    case ACTION_FAIL_WAITERS:
        fail_writers(volume);
        break;
    case ACTION_REPLAY_WITHOUT_MAILBOX:
        replay(volume);
        break;
    case ACTION_RECHECK:
        /* Another LUN may have answered reads for a moment. */
        cache_forget_all(&volume->cache);
        checks_start(&volume->checks, action, now);
        break;
    default:
        checks_start(&volume->checks, action, now);
    }
}

static struct health_load load_of(const struct volume *volume)
{
    struct health_load load = dispatch_load(&volume->dispatch);
    load.has_unflushed = !queue_is_flushed(&volume->queue);
    load.oldest_writer_us =
        MIN(writes_oldest_us(&volume->writes), flushes_oldest_us(&volume->flushes));
    return load;
}

static void follow_health(struct volume *volume, uint64_t now, uint64_t *deadline_us)
{
    enum health_action action;
    do {
        dispatch_resume(&volume->dispatch, now, deadline_us);
        batch_lane_conclude(&volume->batch_lane, now);
        struct health_load load = load_of(volume);
        action = health_next(&volume->health, &load, now, deadline_us);
        if (action != ACTION_NONE)
            act(volume, action, now);
    } while (action != ACTION_NONE);
}

static void send_writes(struct volume *volume, uint64_t now, uint64_t *deadline_us)
{
    if (bad_blocks_hold_writes(&volume->bad_blocks) || proof_holds_writes(&volume->proof, now))
        return;
    flushes_set_pressure(&volume->flushes, writes_wait_for_memory(&volume->writes));
    discards_send(&volume->discards, now, deadline_us);
    if (!batch_lane_holds_writes(&volume->batch_lane))
        sector_lane_send(&volume->sector_lane, now);
    if (volume->queue.has_mailbox)
        batch_lane_send(&volume->batch_lane, writes_wait_for_pacer(&volume->writes),
                        sector_lane_is_idle(&volume->sector_lane), now, deadline_us);
    else
        flush_send_to_data_lun(&volume->flushes, &volume->sector_lane, now, deadline_us);
}

static void send_commands(struct volume *volume, uint64_t now, uint64_t *deadline_us)
{
    if (!health_trusts_lun(&volume->health))
        return;
    reads_send(&volume->reads, now);
    growth_send(&volume->growth, now);
    if (!health_allows_writes(&volume->health, now))
        return;

    uint64_t stored_memory = volume->queue.stored_memory;
    send_writes(volume, now, deadline_us);
    /* A piece has turned out to need no command, and something may have waited for it. */
    if (volume->queue.stored_memory != stored_memory)
        *deadline_us = now;
    if (volume->config.inspecting || volume->ending)
        return;
    bool is_idle = batch_lane_is_idle(&volume->batch_lane) && !proof_is_running(&volume->proof);
    /* Behind a batch, a poll would only put off the end of that batch's flush. */
    if (is_idle) {
        poll_when_due(&volume->polls, now, deadline_us);
        mailbox_watch(&volume->mailbox, now, deadline_us);
    }
}

static void expire_requests(struct volume *volume, uint64_t now, uint64_t *deadline_us)
{
    if (health_fails_writes(&volume->health))
        fail_writers(volume);

    uint64_t timeout_us = volume->config.options->timeout_us;
    uint64_t limit_us = health_fails_reads(&volume->health) ? UINT64_MAX
                        : now > timeout_us                  ? now - timeout_us
                                                            : 0;
    uint64_t oldest_us = reads_fail(&volume->reads, limit_us);
    uint64_t discard_us = discards_fail(&volume->discards, limit_us);
    uint64_t growth_us = growth_fail(&volume->growth, limit_us);
    oldest_us = MIN(oldest_us, MIN(discard_us, growth_us));
    *deadline_us = MIN(*deadline_us, deadline_after(oldest_us, timeout_us));
}

static void pace(struct volume *volume, uint64_t now)
{
    pacer_observe(&volume->pacer, volume->queue.sent_patches, volume->queue.stored_patches, now);
    volume->config.channel->patch_rate = volume->pacer.rate;
    writes_wake(&volume->writes, pacer_backlog(volume->pacer.rate));
}

void volume_prepare_wait(struct volume *volume, struct pollfd watched[TRANSPORT_POLL_FDS],
                         uint64_t now, uint64_t *deadline_us)
{
    follow_health(volume, now, deadline_us);
    dispatch_check_paths(&volume->dispatch, now, deadline_us);
    follow_mailbox(volume);
    disk_cache_collect(&volume->cache.disk, now);
    fetches_release(&volume->fetches, now, deadline_us);
    cache_reads_conclude(&volume->cache_reads, &volume->reads.waiting, now, deadline_us);
    readahead_collect(&volume->readahead, now);
    expire_requests(volume, now, deadline_us);
    send_commands(volume, now, deadline_us);
    struct transport *transport = volume->config.transport;
    transport->operations->prepare_wait(transport, watched, deadline_us);
    disk_cache_send(&volume->cache.disk, now, deadline_us);
    pace(volume, now);

    struct stats *stats = volume->config.stats;
    struct health_load load = load_of(volume);
    /* Health has not seen the commands that were just sent. */
    if (load.commands > 0)
        *deadline_us = MIN(*deadline_us, now + HEALTH_LATE_US);
    if (!volume->taking_over)
        report_health(&volume->report, &volume->health, &load);
    report_paths(&volume->path_report, &volume->health.paths, now);
    mailbox_note_late(&volume->mailbox, volume->health.late == LATE_MAILBOX);
    stats_set(&stats->queued_bytes, volume->queue.memory);
    cache_report(&volume->cache);
}

void volume_service(struct volume *volume, const struct pollfd watched[TRANSPORT_POLL_FDS],
                    uint64_t now)
{
    struct transport_news news = dispatch_service(&volume->dispatch, watched, now);
    if (news.changed)
        mailbox_note_target_changed(&volume->mailbox, now);
    if (news.low_on_space)
        report_low_space(&volume->report, now);
    report_size(&volume->report, dispatch_lun(&volume->dispatch)->size, news.offered_size);
    batch_lane_conclude(&volume->batch_lane, now);
    pace(volume, now);
}

void volume_end(struct volume *volume)
{
    volume->ending = true;
    flushes_set_hurry(&volume->flushes, true);
}

/* A hung bass-target need not keep us from it. */
static bool can_release(const struct volume *volume)
{
    return health_trusts_lun(&volume->health) &&
           dispatch_load(&volume->dispatch).commands == mailbox_ping_is_in_flight(&volume->mailbox);
}

bool volume_has_ended(const struct volume *volume)
{
    const struct health *health = &volume->health;
    if (!volume->ending)
        return false;
    if (health_fails_writes(health) || health_is_failing(health))
        return true;
    bool is_cut_off =
        health_verdict(health) == VERDICT_RECONNECTING && !health_is_failing_over(health);
    return queue_is_flushed(&volume->queue) && (can_release(volume) || is_cut_off);
}

int volume_release(struct volume *volume, struct error *error)
{
    if (!queue_is_flushed(&volume->queue)) {
        const struct stats *stats = volume->config.stats;
        char reason[FEATURE_REASON_SIZE];
        bool explained = feature_get(&stats->features.target, reason) == FEATURE_FAILED ||
                         feature_get(&stats->features.mailbox, reason) == FEATURE_FAILED;
        return fail(error, -EIO, "%" PRIu64 " bytes could not be made durable: %s",
                    queue_bytes(&volume->queue), explained ? reason : "the target was too slow");
    }
    struct transport *transport = volume->config.transport;
    if (can_release(volume))
        transport->operations->release(transport);
    else if (!volume->config.inspecting && volume->health.state != HEALTH_OUSTED)
        log_warning("everything is durable, but the target does not answer, so the LUN stays "
                    "reserved; another host will need the option takeover");
    return 0;
}

void volume_set_hurry(struct volume *volume, bool in_a_hurry)
{
    flushes_set_hurry(&volume->flushes, in_a_hurry || volume->ending);
}

/* Also between two tries to reconnect, for which the new volume may have better options. */
bool volume_is_settled(const struct volume *volume)
{
    bool is_down =
        volume->health.state == HEALTH_DOWN && dispatch_load(&volume->dispatch).commands == 0;
    return queue_is_flushed(&volume->queue) && (can_release(volume) || is_down);
}

void volume_save(const struct volume *volume, struct parcel *state)
{
    saved_volume_put(&volume->samples, &volume->cache, &volume->mailbox.history, state);
}

void volume_restore(struct volume *volume, struct parcel *state, uint64_t now)
{
    saved_volume_take(&volume->samples, &volume->cache, &volume->mailbox.history, state);
    volume->taking_over = true;
    health_begin_logged_in(&volume->health, now);
}

int volume_check_connection(const struct volume *volume, struct error *error)
{
    const struct health *health = &volume->health;
    if (!volume->taking_over)
        return 0;
    if (health_is_connected(health) || health_is_failing_over(health))
        return -EINPROGRESS;
    return fail(error, -EIO, "%s", health->reason.text);
}

void volume_reconnect(struct volume *volume, const char *reason)
{
    struct transport *transport = volume->config.transport;
    transport->operations->disconnect(transport, reason);
}
