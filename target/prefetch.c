#include "target/prefetch.h"

#include <fcntl.h>
#include <glib.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "common/log.h"
#include "common/util.h"

#define PAGE 4096

/* The kernel cuts one call's advice off at the device's read-ahead, which is this by default. */
#define MAX_ADVICE (128 * KIB)

/* Twice the queue of a SATA disk. */
#define MAX_THREADS 64

/* Whole pages. */
struct stretch {
    uint64_t start, end;
};

static void add_pages(GArray *needed, uint64_t start, uint64_t end)
{
    struct stretch next = {round_down(start, PAGE), round_up(end, PAGE)};
    if (needed->len > 0) {
        struct stretch *last = &g_array_index(needed, struct stretch, needed->len - 1);
        if (last->start <= next.start && next.start <= last->end &&
            next.end <= last->start + MAX_ADVICE) {
            last->end = MAX(last->end, next.end);
            return;
        }
    }
    g_array_append_val(needed, next);
}

static GArray *find_needed_pages(const struct prefetch *prefetch)
{
    GArray *needed = g_array_sized_new(false, false, sizeof(struct stretch), prefetch->count);
    for (size_t i = 0; i < prefetch->count; i++) {
        const struct extent *extent = &prefetch->extents[i];
        uint64_t start = extent->offset, end = extent_end(extent);
        if (prefetch->direction == IO_READ) {
            add_pages(needed, start, end);
            continue;
        }
        /* Extents that follow on from each other are written as one. */
        if (start % PAGE != 0 && (i == 0 || extent_end(extent - 1) != start))
            add_pages(needed, start, start);
        if (end % PAGE != 0 && (i + 1 == prefetch->count || extent[1].offset != end))
            add_pages(needed, end, end);
    }
    return needed;
}

void prefetch_by_advice(const struct prefetch *prefetch)
{
    g_autoptr(GArray) needed = find_needed_pages(prefetch);
    /* A single read has nothing to overlap with. */
    if (needed->len < 2)
        return;
    for (size_t i = 0; i < needed->len; i++) {
        const struct stretch *pages = &g_array_index(needed, struct stretch, i);
        /* This waits while the disk's queue is full. */
        posix_fadvise(prefetch->fd, (off_t)pages->start, (off_t)(pages->end - pages->start),
                      POSIX_FADV_WILLNEED);
        heartbeat_note_progress(prefetch->heartbeat);
    }
}

/* What the threads share. */
struct readers {
    const struct prefetch *prefetch;
    const GArray *needed;
    atomic_size_t next; /* the first of `needed` that no thread has taken */
};

static void *read_until_done(void *argument)
{
    struct readers *readers = argument;
    uint8_t *scratch = g_malloc(MAX_ADVICE);
    for (size_t i; (i = readers->next++) < readers->needed->len;) {
        const struct stretch *pages = &g_array_index(readers->needed, struct stretch, i);
        size_t length = MIN(pages->end - pages->start, MAX_ADVICE);
        /* The batch is about to fail, and a failing disk can spend seconds on each read. */
        if (pread(readers->prefetch->fd, scratch, length, (off_t)pages->start) < 0)
            readers->next = readers->needed->len;
        heartbeat_note_progress(readers->prefetch->heartbeat);
    }
    g_free(scratch);
    return NULL;
}

void prefetch_by_threads(const struct prefetch *prefetch)
{
    g_autoptr(GArray) needed = find_needed_pages(prefetch);
    if (needed->len < 2)
        return;
    struct readers readers = {prefetch, needed, 0};
    pthread_t threads[MAX_THREADS];
    size_t count = 0;
    /* If the reads turn out to be quick, the first few threads finish them. */
    while (count < MAX_THREADS && readers.next < needed->len &&
           pthread_create(&threads[count], NULL, read_until_done, &readers) == 0)
        count++;
    for (size_t i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    log_debug("store: the file is slow, so %zu threads made %u reads ahead", count, needed->len);
}
