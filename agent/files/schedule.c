#include "agent/files/schedule.h"

#include <assert.h>

static struct schedule_entry *entry_at(const GList *link)
{
    return link->data;
}

static void leave_queue(GQueue *queue, GList *link)
{
    if (link->data)
        g_queue_unlink(queue, link);
    link->data = NULL;
}

/* From the young end, where nearly every file belongs. */
static void insert_by_age(struct schedule *schedule, struct schedule_entry *entry,
                          uint64_t since_us)
{
    GList *older = schedule->by_age.tail;
    while (older && entry_at(older)->dirty_since_us > since_us)
        older = older->prev;
    entry->dirty_since_us = since_us;
    entry->age_link.data = entry;
    g_queue_insert_after_link(&schedule->by_age, older, &entry->age_link);
}

void schedule_add(struct schedule *schedule, struct schedule_entry *entry, uint64_t now)
{
    assert(!schedule_is_dirty(entry) && !entry->due);
    insert_by_age(schedule, entry, now);
}

void schedule_remove(struct schedule *schedule, struct schedule_entry *entry)
{
    assert(schedule_is_dirty(entry));
    entry->due = false;
    leave_queue(&schedule->by_age, &entry->age_link);
    leave_queue(&schedule->due, &entry->due_link);
}

void schedule_note_pass(struct schedule *schedule, struct schedule_entry *entry,
                        uint64_t started_us)
{
    if (!schedule_is_dirty(entry) || entry->dirty_since_us >= started_us)
        return;
    leave_queue(&schedule->by_age, &entry->age_link);
    insert_by_age(schedule, entry, started_us);
}

void schedule_make_due(struct schedule *schedule, struct schedule_entry *entry)
{
    assert(schedule_is_dirty(entry));
    entry->due = true;
    if (entry->has_thread || entry->due_link.data)
        return;
    entry->due_link.data = entry;
    g_queue_push_tail_link(&schedule->due, &entry->due_link);
}

struct schedule_entry *schedule_next(const struct schedule *schedule, uint64_t age_us, uint64_t now)
{
    if (schedule->due.head)
        return entry_at(schedule->due.head);
    for (const GList *link = schedule->by_age.head; link; link = link->next)
        if (!entry_at(link)->has_thread)
            return now - entry_at(link)->dirty_since_us >= age_us ? entry_at(link) : NULL;
    return NULL;
}

void schedule_begin(struct schedule *schedule, struct schedule_entry *entry)
{
    assert(schedule_is_dirty(entry) && !entry->has_thread);
    leave_queue(&schedule->due, &entry->due_link);
    entry->due = false;
    entry->has_thread = true;
}

void schedule_end(struct schedule *schedule, struct schedule_entry *entry)
{
    assert(entry->has_thread);
    entry->has_thread = false;
    if (entry->due)
        schedule_make_due(schedule, entry);
}

uint64_t schedule_oldest_us(const struct schedule *schedule)
{
    return schedule->by_age.head ? entry_at(schedule->by_age.head)->dirty_since_us : 0;
}
