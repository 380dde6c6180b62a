/* Which dirty file drains next. Plain data: no I/O, no clock and no locks. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* One for each file. All zeros is a clean one. */
struct schedule_entry {
    GList age_link, due_link; /* `data` is set while in the queue */
    uint64_t dirty_since_us;
    bool has_thread; /* outlasts a moment of being clean */
    bool due;
};

/* All zeros is an empty schedule. */
struct schedule {
    GQueue by_age; /* every dirty file, oldest first */
    GQueue due;    /* those to drain whatever their age, unless they have a thread */
};

static inline bool schedule_is_dirty(const struct schedule_entry *entry)
{
    return entry->age_link.data != NULL;
}

void schedule_add(struct schedule *schedule, struct schedule_entry *entry, uint64_t now);
void schedule_remove(struct schedule *schedule, struct schedule_entry *entry);

/* Says that all that the file held before `started_us` is drained. It may be clean by now. */
void schedule_note_pass(struct schedule *schedule, struct schedule_entry *entry,
                        uint64_t started_us);

void schedule_make_due(struct schedule *schedule, struct schedule_entry *entry);

/* The first file without a thread that is due, or is at least `age_us` old; or NULL. */
struct schedule_entry *schedule_next(const struct schedule *schedule, uint64_t age_us,
                                     uint64_t now);

/* Bracket a thread's work on a file. One that became due meanwhile is queued again at the end. */
void schedule_begin(struct schedule *schedule, struct schedule_entry *entry);
void schedule_end(struct schedule *schedule, struct schedule_entry *entry);

/* Since when the oldest file has been dirty; 0 without one. */
uint64_t schedule_oldest_us(const struct schedule *schedule);
