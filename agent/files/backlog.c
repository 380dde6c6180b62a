#include "agent/files/backlog.h"

#include <assert.h>

#include "common/lock.h"

/* Files that are closed in quick succession drain in groups, which share their wake-ups. */
#define CLOSE_BURST_US (20 * US_PER_MS)

#define MAX_TICK_US (50 * US_PER_MS)

struct backlog {
    struct backlog_config config;
    _Atomic uint64_t ranges; /* the budget's, for a look without the lock */
    _Atomic unsigned promises;

    pthread_mutex_t lock; /* guards the rest, and the backlog's part of each entry */
    struct budget budget;
    bool paused;
    unsigned writes; /* between their reserve and their release */
    pthread_cond_t writes_ended;

    struct schedule schedule;
    pthread_cond_t work;
    bool watched; /* a thread is waiting for work with a timer */
    bool active;  /* a file became dirty since that thread last looked */
    bool stopping;
    uint64_t closed_us; /* when a close last woke a thread */

    unsigned portions; /* on their way down */
};

struct backlog *backlog_new(const struct backlog_config *config)
{
    struct backlog *backlog = g_new0(struct backlog, 1);
    backlog->config = *config;
    backlog->budget = (struct budget){
        .memory_bytes = config->memory_bytes,
        .max_age_us = config->max_age_us,
        .max_files = config->max_files,
    };
    pthread_mutex_init(&backlog->lock, NULL);
    pthread_cond_init(&backlog->writes_ended, NULL);
    monotonic_cond_init(&backlog->work);
    return backlog;
}

void backlog_free(struct backlog *backlog)
{
    assert(backlog->schedule.by_age.length == 0 && backlog->writes == 0);
    g_free(backlog);
}

/* Called with the lock, as is every static function here. */
static const struct budget *current_budget(struct backlog *backlog)
{
    if (backlog->config.volume)
        backlog->budget.patch_rate = volume_patch_rate(backlog->config.volume);
    return &backlog->budget;
}

static void announce_room(const struct backlog *backlog)
{
    backlog->config.has_room(backlog->config.context);
}

static enum admission admit(struct backlog *backlog, const struct backlog_entry *entry,
                            bool may_patch)
{
    const struct load *load = schedule_is_dirty(&entry->scheduled) ? &entry->load : NULL;
    return budget_admit(current_budget(backlog), load, may_patch);
}

static bool reserve(struct backlog *backlog, const struct backlog_entry *entry, uint64_t length,
                    bool may_patch)
{
    assert(length <= BUDGET_MAX_WRITE);
    if (backlog->paused || (length > 0 && admit(backlog, entry, may_patch) != ADMIT_NOW))
        return false;
    backlog->writes++;
    backlog->budget.reserved_bytes += budget_cost(length);
    return true;
}

bool backlog_reserve(struct backlog *backlog, const struct backlog_entry *entry, uint64_t length,
                     bool may_patch)
{
    LOCKED(&backlog->lock);
    return reserve(backlog, entry, length, may_patch);
}

void backlog_note_wait(struct backlog *backlog, const struct backlog_entry *entry)
{
    LOCKED(&backlog->lock);
    enum admission admission = admit(backlog, entry, true);
    stats_add(&backlog->config.stats->memory_waits, admission == ADMIT_AFTER_MEMORY);
    stats_add(&backlog->config.stats->pacing_waits, admission == ADMIT_AFTER_PACING);
    pthread_cond_signal(&backlog->work);
}

void backlog_release(struct backlog *backlog, uint64_t length)
{
    LOCKED(&backlog->lock);
    assert(backlog->writes > 0 && backlog->budget.reserved_bytes >= budget_cost(length));
    bool was_full = !budget_has_memory(&backlog->budget);
    backlog->budget.reserved_bytes -= budget_cost(length);
    if (was_full && budget_has_memory(&backlog->budget))
        announce_room(backlog);
    if (--backlog->writes == 0 && backlog->paused)
        pthread_cond_broadcast(&backlog->writes_ended);
}

uint64_t backlog_promise(struct backlog *backlog, const struct backlog_entry *entry)
{
    LOCKED(&backlog->lock);
    uint64_t writes = budget_promise(current_budget(backlog), backlog->promises + 1);
    if (writes == 0 || !reserve(backlog, entry, BUDGET_MAX_WRITE, true))
        return 0;
    backlog->promises++;
    return writes;
}

void backlog_end_promise(struct backlog *backlog)
{
    backlog->promises--;
    backlog_release(backlog, BUDGET_MAX_WRITE);
}

void backlog_set_aside(struct backlog *backlog, uint64_t bytes)
{
    assert(bytes < backlog->config.memory_bytes);
    LOCKED(&backlog->lock);
    backlog->budget.memory_bytes = backlog->config.memory_bytes - bytes;
    announce_room(backlog);
}

bool backlog_has_room(struct backlog *backlog, const struct backlog_entry *entry)
{
    LOCKED(&backlog->lock);
    return !backlog->paused && admit(backlog, entry, true) == ADMIT_NOW;
}

void backlog_set_paused(struct backlog *backlog, bool paused)
{
    LOCKED(&backlog->lock);
    backlog->paused = paused;
    announce_room(backlog);
    /* So that the sync which follows finds all that will be held. */
    while (paused && backlog->writes > 0)
        pthread_cond_wait(&backlog->writes_ended, &backlog->lock);
}

uint64_t backlog_ranges(const struct backlog *backlog)
{
    return backlog->ranges + (uint64_t)backlog->promises * BACKLOG_PROMISED_RANGES;
}

static void publish_schedule(struct backlog *backlog)
{
    backlog->budget.files = backlog->schedule.by_age.length;
    stats_set(&backlog->config.stats->oldest_held_us, schedule_oldest_us(&backlog->schedule));
}

static void make_due(struct backlog *backlog, struct schedule_entry *scheduled)
{
    schedule_make_due(&backlog->schedule, scheduled);
    if (!scheduled->has_thread)
        pthread_cond_signal(&backlog->work);
}

void backlog_update(struct backlog *backlog, struct backlog_entry *entry, struct load load)
{
    assert(load.patches <= load.ranges && load.ranges <= load.bytes);
    LOCKED(&backlog->lock);
    if (!schedule_is_dirty(&entry->scheduled)) {
        backlog->config.pin(entry->owner);
        schedule_add(&backlog->schedule, &entry->scheduled, now_us());
        publish_schedule(backlog);
        backlog->active = true;
        if (!backlog->watched)
            pthread_cond_signal(&backlog->work);
    }

    struct load old = entry->load, *all = &backlog->budget.held;
    entry->load = load;
    all->bytes += load.bytes - old.bytes;
    all->ranges += load.ranges - old.ranges;
    all->patches += load.patches - old.patches;
    backlog->ranges = all->ranges;
    stats_set(&backlog->config.stats->held_bytes, all->bytes);

    if (load.bytes < old.bytes || load.ranges < old.ranges || load.patches < old.patches)
        announce_room(backlog);
    if (load.bytes > old.bytes && !entry->scheduled.due &&
        (budget_is_due(&load) || budget_is_pressed(current_budget(backlog))))
        make_due(backlog, &entry->scheduled);
}

void backlog_note_clean(struct backlog *backlog, struct backlog_entry *entry)
{
    LOCKED(&backlog->lock);
    assert(entry->load.ranges == 0);
    schedule_remove(&backlog->schedule, &entry->scheduled);
    publish_schedule(backlog);
    announce_room(backlog);
}

void backlog_note_closed(struct backlog *backlog, struct backlog_entry *entry)
{
    LOCKED(&backlog->lock);
    schedule_make_due(&backlog->schedule, &entry->scheduled);
    uint64_t now = now_us();
    if (backlog->watched && now - backlog->closed_us < CLOSE_BURST_US)
        return;
    backlog->closed_us = now;
    pthread_cond_signal(&backlog->work);
}

void backlog_unpin(struct backlog *backlog, const struct backlog_entry *entry)
{
    backlog->config.unpin(entry->owner);
}

void backlog_note_pass(struct backlog *backlog, struct backlog_entry *entry, uint64_t started_us)
{
    LOCKED(&backlog->lock);
    schedule_note_pass(&backlog->schedule, &entry->scheduled, started_us);
    publish_schedule(backlog);
}

uint64_t backlog_begin_portion(struct backlog *backlog, const struct backlog_entry *entry,
                               enum urgency urgency)
{
    LOCKED(&backlog->lock);
    if (urgency == DRAIN_BACKGROUND && budget_delays_syncs(current_budget(backlog), &entry->load)) {
        pthread_mutex_unlock(&backlog->lock);
        sync_priority_yield(backlog->config.sync_priority);
        pthread_mutex_lock(&backlog->lock);
    }
    return budget_portion(current_budget(backlog), &entry->load, ++backlog->portions);
}

void backlog_end_portion(struct backlog *backlog)
{
    LOCKED(&backlog->lock);
    assert(backlog->portions > 0);
    backlog->portions--;
}

static struct backlog_entry *entry_of(struct schedule_entry *scheduled)
{
    static_assert(offsetof(struct backlog_entry, scheduled) == 0, "one pointer stands for both");
    return (struct backlog_entry *)scheduled;
}

static struct backlog_entry *next_to_drain(struct backlog *backlog)
{
    /* The last quarter of the time allowed is for the timer to fire and the drain to run. */
    uint64_t ripe_us = backlog->config.max_age_us / 4 * 3;
    bool pressed = budget_is_pressed(current_budget(backlog));
    return entry_of(schedule_next(&backlog->schedule, pressed ? 0 : ripe_us, now_us()));
}

static void begin_work(struct backlog *backlog, struct backlog_entry *entry)
{
    schedule_begin(&backlog->schedule, &entry->scheduled);
    backlog->config.pin(entry->owner);
    /* This drain may take long: another thread has to see to the other files. */
    if (backlog->budget.files > 1 && (!backlog->watched || next_to_drain(backlog)))
        pthread_cond_signal(&backlog->work);
}

/*
 * One thread keeps time while anything is held, and for a tick longer: a program that syncs each
 * write then wakes nobody. An idle mount has no timer. Returns whether a tick is due.
 */
static bool watch(struct backlog *backlog)
{
    uint64_t tick_us = CLAMP(backlog->config.max_age_us / 8, US_PER_MS, MAX_TICK_US);
    backlog->watched = true;
    backlog->active = false;
    bool woken = monotonic_cond_wait(&backlog->work, &backlog->lock, now_us() + tick_us);
    backlog->watched = false;
    /* The patch rate may have risen, which nothing announces. */
    announce_room(backlog);
    return !woken && backlog->budget.files > 0;
}

enum backlog_work backlog_wait_for_work(struct backlog *backlog, struct backlog_entry **entry)
{
    LOCKED(&backlog->lock);
    while (!backlog->stopping) {
        if ((*entry = next_to_drain(backlog))) {
            begin_work(backlog, *entry);
            return WORK_DRAIN;
        }
        if (backlog->watched || (!backlog->active && backlog->budget.files == 0))
            pthread_cond_wait(&backlog->work, &backlog->lock);
        else if (watch(backlog))
            return WORK_TICK;
    }
    return WORK_STOP;
}

void backlog_end_work(struct backlog *backlog, struct backlog_entry *entry)
{
    pthread_mutex_lock(&backlog->lock);
    schedule_end(&backlog->schedule, &entry->scheduled);
    pthread_mutex_unlock(&backlog->lock);
    backlog_unpin(backlog, entry);
}

void backlog_stop(struct backlog *backlog)
{
    LOCKED(&backlog->lock);
    backlog->stopping = true;
    pthread_cond_broadcast(&backlog->work);
}

void backlog_make_all_due(struct backlog *backlog)
{
    LOCKED(&backlog->lock);
    for (GList *link = backlog->schedule.by_age.head; link; link = link->next)
        make_due(backlog, link->data);
}

GPtrArray *backlog_pin_all(struct backlog *backlog)
{
    GPtrArray *entries = g_ptr_array_new();
    LOCKED(&backlog->lock);
    for (GList *link = backlog->schedule.by_age.tail; link; link = link->prev) {
        backlog->config.pin(entry_of(link->data)->owner);
        g_ptr_array_add(entries, entry_of(link->data));
    }
    return entries;
}

bool backlog_hasten(struct backlog *backlog, uint64_t before_us)
{
    LOCKED(&backlog->lock);
    GList *oldest = backlog->schedule.by_age.head, *link = oldest;
    for (; link && entry_of(link->data)->scheduled.dirty_since_us <= before_us; link = link->next)
        make_due(backlog, link->data);
    return link != oldest;
}
