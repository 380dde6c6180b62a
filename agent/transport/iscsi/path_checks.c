#include "agent/transport/iscsi/path_checks.h"

#include <errno.h>
#include <sys/eventfd.h>

#include "common/util.h"

/* On the check's thread, because the event loop must not wait for a disk. */
static void update_record(struct path_check *check)
{
    struct path_checks *checks = check->checks;
    const struct sighting *seen = &check->lookout.last;
    enum portal_mark mark = seen->knows_holder && seen->holder == check->key ? MARK_OURS
                            : check->order.is_foreign                        ? MARK_FOREIGN
                                                                             : MARK_NONE;
    pthread_mutex_lock(&checks->record_lock);
    enum portal_mark *stored = &checks->record.marks[check - checks->each];
    if (mark != MARK_NONE && mark != *stored) {
        *stored = mark;
        path_record_store(checks->options, &checks->record);
    }
    pthread_mutex_unlock(&checks->record_lock);
}

static void *run(void *context)
{
    struct path_check *check = context;
    for (;;) {
        if (sem_wait(&check->started) < 0)
            continue;
        lookout_look(&check->lookout, check->order.sparing);
        if (check->key)
            update_record(check);
        check->finished = true;
        eventfd_write(check->checks->wake_fd, 1);
    }
    return NULL;
}

int path_checks_init(struct path_checks *checks, const struct options *options, struct error *error)
{
    *checks = (struct path_checks){.options = options, .wake_fd = -1};
    pthread_mutex_init(&checks->record_lock, NULL);
    if (options_path_count(options) == 1)
        return 0;
    checks->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (checks->wake_fd < 0)
        return fail_errno(error, "cannot create an eventfd");

    for (unsigned path = 0; path < options_path_count(options); path++) {
        struct path_check *check = &checks->each[path];
        check->checks = checks;
        check->lookout = (struct lookout){
            .options = options, .portal = options_path_portal(options, path), .id = random_id()};
        sem_init(&check->started, false, 0);
        pthread_t thread;
        errno = pthread_create(&thread, NULL, run, check);
        if (errno)
            return fail_errno(error, "cannot start a thread");
        pthread_detach(thread);
    }
    return 0;
}

void path_checks_keep_record(struct path_checks *checks, const struct path_record *record,
                             uint64_t key)
{
    /* No check has had a key yet, so none looks at the record. */
    checks->record = *record;
    checks->key = key;
    path_record_store(checks->options, record);
}

void path_checks_start(struct path_checks *checks, unsigned path, struct check_order order)
{
    struct path_check *check = &checks->each[path];
    check->is_superseded = check->is_running;
    check->next_order = order;
    if (check->is_running)
        return;
    check->order = order;
    check->key = checks->key;
    check->is_running = true;
    check->finished = false;
    sem_post(&check->started);
}

void path_checks_wake(struct path_checks *checks)
{
    eventfd_t count;
    eventfd_read(checks->wake_fd, &count);
}

bool path_checks_collect(struct path_checks *checks, unsigned *path, struct sighting *seen)
{
    for (unsigned i = 0; i < options_path_count(checks->options); i++) {
        struct path_check *check = &checks->each[i];
        if (!check->is_running || !check->finished)
            continue;
        check->is_running = false;
        if (check->is_superseded && sighting_has_lun(&check->lookout.last)) {
            path_checks_start(checks, i, check->next_order);
            continue;
        }
        *path = i;
        *seen = check->lookout.last;
        return true;
    }
    return false;
}
