#include "tests/sim/faults.h"

#include <string.h>

#include "common/log.h"
#include "tests/sim/path_faults.h"

static uint64_t some_time_from_now(void)
{
    return world_now_us + random_scale(one_in(4) ? 40 * US_PER_SECOND : US_PER_SECOND);
}

static void write_back(struct run *run)
{
    disk_write_back(&run->host.disk);
}

static void be_busy(struct run *run)
{
    run->host.commands_to_refuse += random_scale(20);
}

static void cut_connection(struct run *run)
{
    host_cut_connection(&run->host);
    run->host.unreachable_until_us = some_time_from_now();
}

static void cut_power(struct run *run)
{
    host_cut_power(&run->host);
    run->host.unreachable_until_us = some_time_from_now();
}

/* Often for longer than a batch lingers, so that they are stored and not flushed. */
static void make_changes(struct run *run)
{
    for (uint32_t count = 1 + random_below(3); count > 0; count--)
        workload_submit_change(&run->workload);
    if (one_in(2))
        run_for(run, 25 * US_PER_MS + 2 * run->host.max_delay_us);
}

/* Where an answer is lost, the replay meets a disk that has what was behind the barrier. */
static void commit_and_lose_answers(struct run *run)
{
    for (int i = 0; i < 4; i++) {
        workload_submit_flush(&run->workload);
        run_until_answered(run);
        make_changes(run);
        workload_submit_barrier(&run->workload);
        run->host.loses_next_answer = one_in(2);
        make_changes(run);
    }
}

static void change_other_luns(struct run *run)
{
    host_announce_change(&run->host);
}

static void hang_mailbox(struct run *run)
{
    run->host.mailbox_hung_until_us = some_time_from_now();
}

static void restart_mailbox(struct run *run)
{
    struct host *host = &run->host;
    make_changes(run);
    host_kill_mailbox(host);
    run_for(run, random_scale(US_PER_SECOND));
    host->under_mailbox = &host->disk;
    host_start_mailbox(host);
    host_announce_change(host);
}

static void garble_message(struct run *run)
{
    run->host.messages_to_garble = random_scale(4);
}

static void fail_writes(struct run *run)
{
    *(one_in(2) ? &run->host.disk.writes_to_fail : &run->host.disk.syncs_to_fail) = random_scale(6);
}

static void fail_writes_around_flushes(struct run *run)
{
    for (int i = 0; i < 4; i++) {
        run->host.disk.writes_to_fail = 1;
        workload_submit_change(&run->workload);
        workload_submit_flush(&run->workload);
        workload_submit_change(&run->workload);
        run_until_answered(run);
    }
}

static void spoil_block(struct run *run)
{
    struct disk *disk = &run->host.disk;
    uint32_t block = WORKLOAD_OFFSET / BLOCK +
                     random_below(one_in(2) ? 3 : (LUN_SIZE - WORKLOAD_OFFSET) / BLOCK);
    /* Only one: the check after a reconnect forgives no more. */
    if (run->host.has_had_bad_block)
        return;
    run->host.has_had_bad_block = disk->unreadable[block] = true;
}

/* The same bass-target, or a new one, serves a clone that lacks nothing. */
static void move_mailbox_to_clone(struct run *run)
{
    struct host *host = &run->host;
    if (!host->receiver)
        return;
    host_cut_power(host);
    if (one_in(2))
        return;
    run_for(run, 5 * US_PER_SECOND);
    run_until_idle(run);
    host_cut_connection(host);
    disk_init(&host->other, host->disk.cached);
    host->other.forbidden = "a clone behind the mailbox";
    host->under_mailbox = &host->other;
}

/* For a while, the LUN is a copy that lacks only the last flushed write, or has another UUID. */
static void swap_lun(struct run *run)
{
    struct host *host = &run->host;
    struct workload *workload = &run->workload;
    if (host->under_mailbox != &host->disk)
        return;
    unsigned failed = workload->failed;
    workload_submit_flush(workload);
    run_until_answered(run);
    uint8_t old_marker[BLOCK];
    memcpy(old_marker, host->disk.durable + MARKER_OFFSET, BLOCK);
    workload_submit_marker(workload);
    workload_submit_flush(workload);
    run_until_answered(run);
    run_until_idle(run);
    if (workload->failed > failed)
        return;

    disk_init(&host->other, host->disk.durable);
    bool is_older = one_in(2);
    if (is_older)
        memcpy(host->other.cached + MARKER_OFFSET, old_marker, BLOCK);
    else
        host->other.cached[UUID_OFFSET] ^= 1;
    host->other.forbidden = is_older ? "an older copy of the LUN" : "another LUN";
    host->under_lun = &host->other;
    (one_in(2) ? host_cut_connection : host_announce_change)(host);

    for (int i = 0; i < 10; i++) {
        workload_submit_any(workload);
        run_for(run, random_scale(US_PER_SECOND));
    }
    host_cut_connection(host);
    host->under_lun = &host->disk;
}

static void take_over(struct run *run)
{
    if (!one_in(10))
        return;
    host_cut_power(&run->host);
    run->host.is_taken_over = true;
    run->host.disk.forbidden = "a LUN that another host has taken over";
}

/* Other reads are too scattered to find all their blocks cached. */
static void read_again_and_again(struct run *run)
{
    for (int i = 0; i < 30; i++) {
        workload_submit_hot_read(&run->workload);
        if (one_in(10))
            workload_submit_change(&run->workload);
        run_for(run, random_scale(2 * run->host.max_delay_us));
    }
}

static void harm_local_disk(struct run *run)
{
    struct local_disk *local = &run->local_disk;
    read_again_and_again(run);
    local->was_damaged = true;
    if (one_in(4))
        *(one_in(2) ? &local->transfers_to_fail : &local->writes_to_lose) = random_scale(8);
    else
        for (uint32_t count = random_scale(LOCAL_DISK_SLOTS); count > 0; count--)
            local_disk_damage(local);
    read_again_and_again(run);
}

static void hang_local_disk(struct run *run)
{
    read_again_and_again(run);
    run->local_disk.hung_until_us =
        MAX(run->local_disk.hung_until_us, one_in(10) ? UINT64_MAX : some_time_from_now());
    read_again_and_again(run);
}

/* The block's content leaves memory in between, so that only its fingerprint is left. */
static void collide(struct run *run)
{
    for (int i = 0; i < 2; i++) {
        workload_submit_collision(&run->workload);
        workload_submit_flush(&run->workload);
        run_until_answered(run);
        volume_drop_range(run->workload.volume, LUN_SIZE - BLOCK, BLOCK);
    }
}

enum excuse {
    EXCUSES_NOTHING,
    EXCUSES_READS, /* and lost patches */
    EXCUSES_WRITES,
    EXCUSES_ALL,
};

static const struct {
    const char *name;
    void (*strike)(struct run *run);
    enum excuse excuse;
} faults[] = {
    {"the disk writes back", write_back, EXCUSES_NOTHING},
    {"the target is busy", be_busy, EXCUSES_NOTHING},
    {"the connection is cut", cut_connection, EXCUSES_NOTHING},
    {"the power is cut", cut_power, EXCUSES_NOTHING},
    {"the answers to commits are lost", commit_and_lose_answers, EXCUSES_NOTHING},
    {"other LUNs change", change_other_luns, EXCUSES_NOTHING},
    {"bass-target hangs", hang_mailbox, EXCUSES_NOTHING},
    {"bass-target restarts", restart_mailbox, EXCUSES_NOTHING},
    {"the mailbox moves to a clone", move_mailbox_to_clone, EXCUSES_NOTHING},
    {"the LUN is swapped", swap_lun, EXCUSES_NOTHING},
    {"the cache's disk is harmed", harm_local_disk, EXCUSES_NOTHING},
    {"the cache's disk hangs", hang_local_disk, EXCUSES_NOTHING},
    {"fingerprints collide", collide, EXCUSES_NOTHING},
    {"a path dies", kill_path, EXCUSES_NOTHING},
    {"a path goes silent", silence_path, EXCUSES_NOTHING},
    {"ports change their states", change_port_states, EXCUSES_NOTHING},
    {"a path leads to a clone", lead_path_to_clone, EXCUSES_NOTHING},
    {"the path in use goes silent", demand_failover, EXCUSES_NOTHING},
    {"bass-target hangs behind sound paths", demand_no_failover, EXCUSES_NOTHING},
    {"a block goes bad", spoil_block, EXCUSES_READS},
    {"messages are garbled", garble_message, EXCUSES_WRITES},
    {"writes fail", fail_writes, EXCUSES_WRITES},
    {"writes fail around flushes", fail_writes_around_flushes, EXCUSES_WRITES},
    {"another host takes over", take_over, EXCUSES_ALL},
};

unsigned faults_choose(struct run *run)
{
    struct workload *workload = &run->workload;
    workload->writes_may_fail = workload->reads_may_fail =
        run->options.timeout_us != TIMEOUT_INFINITE;
    unsigned chosen = 1;
    for (unsigned i = 0; i < G_N_ELEMENTS(faults); i++) {
        if (!one_in(4))
            continue;
        chosen |= 1u << i;
        enum excuse excuse = faults[i].excuse;
        workload->reads_may_fail |= excuse == EXCUSES_READS || excuse == EXCUSES_ALL;
        workload->writes_may_fail |= excuse >= EXCUSES_WRITES;
        workload->patches_may_be_lost |= excuse == EXCUSES_READS;
    }
    /* Part of a block that has no owner cannot be given up. */
    workload->whole_blocks_only = workload->patches_may_be_lost;
    struct capabilities *lun = &run->host.transport.capabilities;
    if (workload->whole_blocks_only)
        lun->max_write = round_up(lun->max_write, BLOCK);
    return chosen;
}

void faults_strike(struct run *run, unsigned chosen)
{
    unsigned i = random_below(G_N_ELEMENTS(faults));
    if (!(chosen & 1u << i) || run->host.is_taken_over)
        return;
    log_debug("fault: %s", faults[i].name);
    faults[i].strike(run);
}

bool faults_repair(struct run *run)
{
    struct host *host = &run->host;
    host->disk.writes_to_fail = host->disk.syncs_to_fail = host->messages_to_garble = 0;
    host->unreachable_until_us = host->mailbox_hung_until_us = 0;
    portals_repair(&host->portals);
    return !host->is_taken_over;
}
