#include "agent/files/flusher.h"

#include <errno.h>
#include <pthread.h>
#include <unistd.h>

#include "agent/files/held_file.h"
#include "agent/files/lease.h"
#include "common/log.h"
#include "common/util.h"

/* Files drained at once. Most of that time is spent waiting for the network. */
#define FLUSHER_THREADS 16

/* Each part is safe for any thread by itself, so there is no lock here. */
struct flusher {
    struct backlog *backlog;
    struct sync_priority *sync_priority;
    struct routes routes;
    struct space space;
    struct stoppage stoppage;
    void (*gather)(void *context);
    void *context;
    pthread_t threads[FLUSHER_THREADS];
    unsigned thread_count;
};

/* The signal does not say which file it is for. */
static void heed_recalls(struct flusher *flusher)
{
    g_autoptr(GPtrArray) entries = backlog_pin_all(flusher->backlog);
    for (unsigned i = 0; i < entries->len; i++) {
        const struct backlog_entry *entry = entries->pdata[i];
        held_file_heed_recall(entry->file);
        backlog_unpin(flusher->backlog, entry);
    }
}

static void *run_thread(void *argument)
{
    struct flusher *flusher = argument;
    pthread_setname_np(pthread_self(), "bass-drain");
    for (;;) {
        struct backlog_entry *entry;
        switch (backlog_wait_for_work(flusher->backlog, &entry)) {
        case WORK_DRAIN:
            held_file_drain(entry->file, DRAIN_BACKGROUND);
            backlog_end_work(flusher->backlog, entry);
            break;
        case WORK_TICK:
            /* Writes that were promised space take it before others do. */
            if (flusher_space_is_short(flusher))
                backlog_make_all_due(flusher->backlog);
            break;
        case WORK_STOP:
            return NULL;
        }
        /* Not only at ticks, which a busy flusher may go without. */
        if (flusher->routes.needs_leases && leases_poll())
            heed_recalls(flusher);
    }
}

int flusher_start(const struct flusher_config *config, struct flusher **started)
{
    struct flusher *flusher = g_new0(struct flusher, 1);
    flusher->gather = config->gather;
    flusher->context = config->context;
    flusher->space.fd = config->lower_fd;
    flusher->stoppage.type = lower_type_of(config->lower_fd);
    flusher->routes = (struct routes){
        .volume = config->volume,
        .sectors = sector_writer_new(),
        .losses = losses_new(config->volume, config->stats),
        .space = &flusher->space,
        .stoppage = &flusher->stoppage,
        .stats = config->stats,
        .needs_leases = config->needs_leases,
    };
    flusher->sync_priority = sync_priority_new();
    flusher->backlog = backlog_new(&(struct backlog_config){
        .volume = lower_residency_is_exact() ? config->volume : NULL,
        .stats = config->stats,
        .sync_priority = flusher->sync_priority,
        .memory_bytes = config->memory_bytes,
        .max_age_us = config->max_age_us,
        .max_files = config->max_files,
        .pin = config->pin,
        .unpin = config->unpin,
        .has_room = config->has_room,
        .context = config->context,
    });

    for (; flusher->thread_count < FLUSHER_THREADS; flusher->thread_count++) {
        int failure =
            pthread_create(&flusher->threads[flusher->thread_count], NULL, run_thread, flusher);
        if (failure) {
            flusher_stop(flusher);
            return -failure;
        }
    }
    *started = flusher;
    return 0;
}

void flusher_stop(struct flusher *flusher)
{
    if (!flusher)
        return;
    backlog_stop(flusher->backlog);
    for (unsigned i = 0; i < flusher->thread_count; i++)
        pthread_join(flusher->threads[i], NULL);
    backlog_free(flusher->backlog);
    sync_priority_free(flusher->sync_priority);
    losses_free(flusher->routes.losses);
    sector_writer_free(flusher->routes.sectors);
    g_free(flusher);
}

struct backlog *flusher_backlog(const struct flusher *flusher)
{
    return flusher->backlog;
}

const struct routes *flusher_routes(const struct flusher *flusher)
{
    return &flusher->routes;
}

void flusher_set_paused(struct flusher *flusher, bool paused)
{
    backlog_set_paused(flusher->backlog, paused);
}

int flusher_check_stoppage(const struct flusher *flusher, int fd)
{
    return stoppage_check(flusher->stoppage.type, fd);
}

bool flusher_space_is_short(struct flusher *flusher)
{
    space_measure(&flusher->space, now_us());
    return backlog_ranges(flusher->backlog) >= space_spare_blocks(&flusher->space);
}

void flusher_note_error(struct flusher *flusher, int error)
{
    losses_note_error(flusher->routes.losses, error);
}

int flusher_sync_file(struct flusher *flusher, struct held_file *held, int fd, bool data_only)
{
    sync_priority_begin(flusher->sync_priority);
    if (held)
        held_file_drain(held, DRAIN_NOW);
    /* Needed after patches too: the extent that they went to may not be committed yet. */
    int result = (data_only ? fdatasync(fd) : fsync(fd)) < 0 ? -errno : 0;
    result = result ?: routes_flush(&flusher->routes);
    sync_priority_end(flusher->sync_priority);
    return result;
}

int flusher_sync_lower(struct flusher *flusher, int fd, bool data_only)
{
    return flusher_sync_file(flusher, NULL, fd, data_only);
}

/* The threads start with the oldest files, and the caller meets them from the other end. */
void flusher_drain_all(struct flusher *flusher)
{
    flusher->gather(flusher->context);
    g_autoptr(GPtrArray) entries = backlog_pin_all(flusher->backlog);
    log_debug("files: draining all %u dirty files", entries->len);
    if (entries->len > 1)
        backlog_make_all_due(flusher->backlog);
    for (unsigned i = 0; i < entries->len; i++) {
        const struct backlog_entry *entry = entries->pdata[i];
        held_file_drain(entry->file, DRAIN_NOW);
        backlog_unpin(flusher->backlog, entry);
    }
}

bool flusher_hasten(struct flusher *flusher, uint64_t before_us)
{
    return backlog_hasten(flusher->backlog, before_us);
}

struct space_claim flusher_make_way(struct flusher *flusher, uint64_t bytes)
{
    space_measure(&flusher->space, now_us());
    struct space_claim claim = space_claim(&flusher->space, bytes);
    uint64_t ranges = backlog_ranges(flusher->backlog);
    if (ranges > 0 && ranges >= space_spare_blocks(&flusher->space))
        flusher_drain_all(flusher);
    return claim;
}

int flusher_sync(struct flusher *flusher, _Atomic uint64_t *errors_seen)
{
    flusher_drain_all(flusher);
    int result = syncfs(flusher->space.fd) < 0 ? -errno : 0;
    /* A clean XFS sends the device no flush, and knows nothing of patches. */
    int flushed = routes_flush(&flusher->routes);
    result = result ?: flushed;
    if (result < 0)
        flusher_note_error(flusher, result);
    int missed = losses_check_all(flusher->routes.losses, errors_seen);
    return result ?: missed;
}

void flusher_save(struct flusher *flusher, struct parcel *parcel)
{
    losses_save(flusher->routes.losses, parcel);
}

void flusher_restore(struct flusher *flusher, struct parcel *parcel)
{
    losses_restore(flusher->routes.losses, parcel);
}
