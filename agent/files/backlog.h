/*
 * All that one mount holds: whether there is room for more (budget.h), and what drains next
 * (schedule.h). It knows files only as entries, and does no I/O.
 *
 * Calls may come from any thread. The backlog's lock nests inside a file's.
 */
#pragma once

#include "agent/files/budget.h"
#include "agent/files/schedule.h"
#include "agent/files/sync_priority.h"
#include "agent/volume/client.h"
#include "common/stats.h"

struct backlog;

struct backlog_config {
    const struct volume_client *volume; /* whose pace to keep to; NULL if nothing is patched */
    struct stats *stats;
    struct sync_priority *sync_priority;
    uint64_t memory_bytes, max_age_us;
    unsigned max_files;

    /* As in flusher.h. */
    void (*pin)(void *owner);
    void (*unpin)(void *owner);
    void (*has_room)(void *context);
    void *context;
};

/* A part of each file. That sets the last two fields, and the rest are the backlog's. */
struct backlog_entry {
    struct schedule_entry scheduled;
    struct load load;
    void *file, *owner;
};

struct backlog *backlog_new(const struct backlog_config *config);
void backlog_free(struct backlog *backlog);

/* Admitting writes. */

/*
 * Lets a write go ahead that will hold `length` bytes, or none. It then has to end with
 * backlog_release(). Never waits: if this says no, `has_room` is called when it is worth asking
 * backlog_has_room().
 */
bool backlog_reserve(struct backlog *backlog, const struct backlog_entry *entry, uint64_t length,
                     bool may_patch);
void backlog_release(struct backlog *backlog, uint64_t length);

/*
 * The same for writes that will come without asking: as many as BACKLOG_PROMISED_RANGES, which take
 * no more memory than the longest write. Returns for how many the target has time, or 0.
 */
#define BACKLOG_PROMISED_RANGES 2048
uint64_t backlog_promise(struct backlog *backlog, const struct backlog_entry *entry);
void backlog_end_promise(struct backlog *backlog);

/* From now on, this much of the memory is used for something else. */
void backlog_set_aside(struct backlog *backlog, uint64_t bytes);

/* Counts a write that has to wait, under its cause. */
void backlog_note_wait(struct backlog *backlog, const struct backlog_entry *entry);

/* Whether any write to the file would be let through. */
bool backlog_has_room(struct backlog *backlog, const struct backlog_entry *entry);

/* While paused, no write is let through. Pausing waits for those that have been. */
void backlog_set_paused(struct backlog *backlog, bool paused);

/* Those that are held, and those that may be under a promise. Takes no lock. */
uint64_t backlog_ranges(const struct backlog *backlog);

/* A file's news, which it gives with its own lock held. */

/* Says what a dirty file holds now. The first call pins the owner. */
void backlog_update(struct backlog *backlog, struct backlog_entry *entry, struct load load);

/* The file then calls backlog_unpin(), once it has no locks. */
void backlog_note_clean(struct backlog *backlog, struct backlog_entry *entry);

void backlog_note_closed(struct backlog *backlog, struct backlog_entry *entry);

/* Draining. The rest are called with no locks. */

void backlog_unpin(struct backlog *backlog, const struct backlog_entry *entry);

/* Says that all that the file held before `started_us` is drained. */
void backlog_note_pass(struct backlog *backlog, struct backlog_entry *entry, uint64_t started_us);

enum urgency {
    DRAIN_NOW,        /* a request waits for it */
    DRAIN_BACKGROUND, /* may let syncs go first */
};

/* Bracket each portion of a drain. Returns how many ranges it may have. */
uint64_t backlog_begin_portion(struct backlog *backlog, const struct backlog_entry *entry,
                               enum urgency urgency);
void backlog_end_portion(struct backlog *backlog);

enum backlog_work {
    WORK_DRAIN, /* `*entry` is pinned, and this thread's until backlog_end_work() */
    WORK_TICK,  /* some tens of milliseconds have passed, and something is held */
    WORK_STOP,
};

enum backlog_work backlog_wait_for_work(struct backlog *backlog, struct backlog_entry **entry);
void backlog_end_work(struct backlog *backlog, struct backlog_entry *entry);

/* From now on there is only WORK_STOP. */
void backlog_stop(struct backlog *backlog);

void backlog_make_all_due(struct backlog *backlog);

/* Only the files that have been dirty since that moment. Returns whether there are any. */
bool backlog_hasten(struct backlog *backlog, uint64_t before_us);

/* Returns the entries of all dirty files, youngest first, each for the caller to unpin. */
GPtrArray *backlog_pin_all(struct backlog *backlog);
