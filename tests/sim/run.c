#include "tests/sim/run.h"

#include <string.h>

#include "tests/sim/collision.h"

/* Longer than any fault lasts, with the command deadline on top. */
#define PATIENCE_US (600 * US_PER_SECOND)
#define MAX_TURNS_AT_ONCE 10000

/* What the manual promises of `status`. */
#define MAX_SILENCE_US (10 * US_PER_SECOND)

static void choose_options(struct options *options)
{
    *options = (struct options){
        .source = {.kind = SOURCE_ISCSI, .text = "the simulated LUN", .portal = "the first portal"},
        .portals = {"the second portal", "the third portal"},
        .portal_count = one_in(2) ? 0 : 1 + random_below(2),
        .mailbox = MAILBOX_AUTO,
        .overlay = true,
        .diff = !one_in(8),
        .compress = !one_in(4),
        .dedup = !one_in(8),
        .cache = !one_in(3),
        /* From a queue that one write fills, to a cache that holds the whole LUN. */
        .memory_bytes = 64 * KIB << random_below(6),
        .max_age_us = 5 * US_PER_SECOND,
        .timeout_us = one_in(4) ? 2 * US_PER_SECOND : TIMEOUT_INFINITE,
    };
}

/* The power fails now, at both ends. The run goes on as if it had not. */
static void check_crash_states(void *context)
{
    static uint8_t image[LUN_SIZE];
    struct run *run = context;
    const struct disk *disk = &run->host.disk;
    const struct model *model = &run->workload.model;
    uint64_t changes = disk->changes + model->acknowledged_count;
    if (changes == run->checked_changes)
        return;
    run->checked_changes = changes;

    /* With none of the cache, and if there is any, with a random half of it and with all. */
    for (unsigned quarters = 0; quarters <= (disk_is_dirty(disk) ? 4 : 0); quarters += 2) {
        disk_crash_image(disk, quarters, image);
        model_check_crash_state(model, image);
        run->crash_states++;
    }
}

void run_begin(struct run *run)
{
    static uint8_t content[LUN_SIZE];
    random_fill(content, sizeof content);
    memset(run, 0, sizeof *run);
    choose_options(&run->options);

    bool has_mailbox = !one_in(3);
    struct capabilities lun = {
        .size = LUN_SIZE,
        .write_unit = one_in(4) ? BLOCK : SECTOR,
        .discards = one_in(2),
        .writes_are_durable = one_in(3),
    };
    lun.max_write = one_in(4) ? lun.write_unit * (1 + random_below(12)) : 256 * KIB;
    /* As RBD. */
    if (!has_mailbox && one_in(2)) {
        lun.writes_any_bytes = lun.writes_are_durable = true;
        run->options.mailbox = MAILBOX_OFF;
    }
    host_init(&run->host, content, lun, options_path_count(&run->options));
    run->host.disk.before_sync = check_crash_states;
    run->host.disk.context = run;
    run->host.max_delay_us = 200 << random_below(9);
    if (has_mailbox)
        host_start_mailbox(&run->host);

    struct workload *workload = &run->workload;
    struct volume_config config = {
        .options = &run->options,
        .stats = &run->stats,
        .channel = &run->channel,
        .transport = &run->host.transport,
        .hints = {workload_take_hint, workload},
        .classes = {workload_look_at_class, NULL},
        .cache_seed = CACHE_SEED,
    };
    if (run->options.cache && !one_in(3)) {
        local_disk_init(&run->local_disk);
        config.cache_disk = &run->local_disk.disk;
    }
    memcpy(&config.key, content, sizeof config.key); /* which follows from the seed */
    struct mailbox_finding mailbox = host_first_mailbox(&run->host);
    workload->volume = volume_new(&config, &mailbox, world_now_us);
    workload->channel = &run->channel;
    workload->lun = &run->host.transport.capabilities;
    model_init(&workload->model, content);

    struct binding binding = {.uuid_offset = UUID_OFFSET};
    memcpy(binding.superblock, content + round_down(UUID_OFFSET, sizeof binding.superblock),
           sizeof binding.superblock);
    volume_set_superblock(workload->volume, &binding);
}

static void check_not_silent(const struct run *run)
{
    const struct stats *stats = &run->stats;
    if (stats->oldest_command_us && world_now_us - stats->oldest_command_us > MAX_SILENCE_US &&
        stats->features.target.state != FEATURE_FAILED &&
        stats->features.mailbox.state == FEATURE_ON)
        world_fail("a command has waited for over 10 s, and the status is ok");
}

/* Sleeps for as long as the volume says that it may, so that a missing wake-up shows. */
static void turn(struct run *run, uint64_t until_us)
{
    static unsigned turns_at_once;
    struct volume *volume = run->workload.volume;
    struct pollfd watched[TRANSPORT_POLL_FDS];
    volume_prepare_wait(volume, watched, world_now_us, &until_us);
    workload_collect_lost_patches(&run->workload);
    check_crash_states(run);

    turns_at_once = until_us > world_now_us ? 0 : turns_at_once + 1;
    if (turns_at_once > MAX_TURNS_AT_ONCE)
        world_fail("the volume spins");
    world_now_us = MAX(world_now_us, MIN(until_us, local_disk_next_us(&run->local_disk)));
    check_not_silent(run);
    host_advance(&run->host);
    local_disk_advance(&run->local_disk);
    volume_service(volume, watched, world_now_us);
    workload_collect_lost_patches(&run->workload);
    check_crash_states(run);
}

void run_for(struct run *run, uint64_t duration_us)
{
    uint64_t until_us = world_now_us + duration_us;
    do
        turn(run, until_us);
    while (world_now_us < until_us);
}

static void run_until(struct run *run, bool (*is_reached)(const struct run *), const char *goal)
{
    uint64_t limit_us = world_now_us + PATIENCE_US;
    while (!is_reached(run)) {
        if (world_now_us >= limit_us)
            world_fail("the volume hangs: it never %s", goal);
        /* A turn may reach the goal before it sleeps, and then need not sleep to the limit. */
        turn(run, world_now_us + PATIENCE_US / 10);
    }
}

static bool is_answered(const struct run *run)
{
    return run->workload.unanswered == 0;
}

static bool is_idle(const struct run *run)
{
    return host_is_idle(&run->host);
}

static bool has_ended(const struct run *run)
{
    return volume_has_ended(run->workload.volume);
}

void run_until_answered(struct run *run)
{
    run_until(run, is_answered, "answers a request");
}

void run_until_idle(struct run *run)
{
    run_until(run, is_idle, "stops sending");
}

/* The volume may have commands of its own under way, which only the end of the connection ends. */
static void free_volume(struct run *run)
{
    run->host.is_taken_over = true;
    run->host.unreachable_until_us = run->host.mailbox_hung_until_us = 0;
    host_cut_connection(&run->host);
    run_for(run, 5 * US_PER_SECOND);
    volume_free(run->workload.volume);
}

void run_end(struct run *run, bool may_fail)
{
    struct workload *workload = &run->workload;
    run_until_answered(run);
    volume_end(workload->volume);
    run_until(run, has_ended, "ends");
    struct error error;
    if (volume_release(workload->volume, &error) == 0) {
        model_acknowledge(&workload->model, workload->model.changes->len);
        check_crash_states(run);
    } else if (!may_fail) {
        world_fail("the volume has not recovered: %s", error.text);
    }
    free_volume(run);
    if (run->stats.cache_errors > 0 && !run->local_disk.was_damaged)
        world_fail("the cache has found fault with a sound disk");
    local_disk_clear(&run->local_disk);
    host_clear(&run->host);
    model_clear(&workload->model);
}
