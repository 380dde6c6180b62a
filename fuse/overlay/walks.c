#include "fuse/overlay/walks.h"

#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "agent/files/lower.h"
#include "common/lock.h"
#include "common/util.h"
#include "fuse/overlay/io_priority.h"

/* Fewer cold listings in a row may be a program that opens a maildir, or a shell's user. */
#define LISTINGS_OF_A_WALK 8
#define MAX_PAUSE_US US_PER_SECOND

/* Some 64 entries: the siblings that one wait brings in, and the inodes that come with each. */
#define BATCH_BYTES (2 * KIB)

#define READERS 8
#define MAX_QUEUED_TASKS 256
#define WALKERS 16
#define CURSORS 64

struct walker {
    pid_t thread;
    uint64_t walk; /* its number */
    unsigned listings;
    uint64_t last_us;
};

/* How far a walk's prefetch has come among a directory's entries. */
struct cursor {
    uint64_t walk;
    fuse_ino_t directory;
    off_t position;
};

/* In both tables, an entry simply displaces another. */
struct walks {
    struct stats *stats;
    pthread_t readers[READERS];
    unsigned reader_count;

    pthread_mutex_t lock; /* never held during I/O */
    GQueue tasks;
    pthread_cond_t work;
    _Atomic bool stopping;
    uint64_t walks_begun;
    struct walker walkers[WALKERS];

    pthread_mutex_t cursors_lock; /* only the readers take it */
    struct cursor cursors[CURSORS];
};

/* To read the subdirectory `name` of `directory`; without a name, to find the next ones. */
struct task {
    struct node *directory; /* referenced: a descriptor would keep it alive after its removal */
    char *name;
    uint64_t walk;
    bool is_idle; /* the walker's I/O priority */
};

struct batch {
    _Alignas(struct dirent64) char bytes[BATCH_BYTES];
    ssize_t length, at;
};

static void read_batch(int fd, struct batch *batch)
{
    batch->length = getdents64(fd, batch->bytes, sizeof batch->bytes);
}

static const struct dirent64 *next_entry(struct batch *batch)
{
    while (batch->at < batch->length) {
        const struct dirent64 *entry = (const void *)(batch->bytes + batch->at);
        batch->at += entry->d_reclen;
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            return entry;
    }
    return NULL;
}

static void add_task(struct walks *walks, struct node *directory, const char *name, uint64_t walk)
{
    LOCKED(&walks->lock);
    if (walks->stopping || walks->tasks.length >= MAX_QUEUED_TASKS)
        return;
    node_reference(directory);
    struct task *task = g_new(struct task, 1);
    *task = (struct task){directory, g_strdup(name), walk, io_priority_is_idle()};
    g_queue_push_tail(&walks->tasks, task);
    pthread_cond_signal(&walks->work);
}

static void read_next_batch(struct walks *walks, const struct node *directory, uint64_t walk,
                            struct batch *batch)
{
    LOCKED(&walks->cursors_lock);
    struct cursor *cursor = &walks->cursors[node_id(directory) % CURSORS];
    if (cursor->walk != walk || cursor->directory != node_id(directory))
        *cursor = (struct cursor){walk, node_id(directory), 0};
    AUTO_CLOSE int fd = lower_reopen(directory->fd, O_RDONLY | O_DIRECTORY | O_NOATIME);
    if (fd < 0 || lseek(fd, cursor->position, SEEK_SET) < 0)
        return;
    read_batch(fd, batch);
    cursor->position = lseek(fd, 0, SEEK_CUR);
}

static void find_subdirectories(struct walks *walks, const struct task *task)
{
    struct batch batch = {0};
    read_next_batch(walks, task->directory, task->walk, &batch);
    for (const struct dirent64 *entry; (entry = next_entry(&batch));)
        if (entry->d_type == DT_DIR)
            add_task(walks, task->directory, entry->d_name, task->walk);
}

/* The inodes too, since the answer to a first listing has their attributes. */
static void read_directory(struct walks *walks, const struct task *task)
{
    AUTO_CLOSE int fd = openat(task->directory->fd, task->name,
                               O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_NOATIME | O_CLOEXEC);
    if (fd < 0)
        return;
    struct batch batch = {0};
    read_batch(fd, &batch);
    for (const struct dirent64 *entry; !walks->stopping && (entry = next_entry(&batch));)
        fstatat(fd, entry->d_name, &(struct stat){0}, AT_SYMLINK_NOFOLLOW);
    stats_add(&walks->stats->prefetched_directories, 1);
}

/* NULL once the walks have stopped and no task is left. */
static struct task *wait_for_task(struct walks *walks)
{
    LOCKED(&walks->lock);
    while (walks->tasks.length == 0 && !walks->stopping)
        pthread_cond_wait(&walks->work, &walks->lock);
    return g_queue_pop_head(&walks->tasks);
}

static void *run_reader(void *argument)
{
    struct walks *walks = argument;
    pthread_setname_np(pthread_self(), "bass-prefetch");
    for (struct task *task; (task = wait_for_task(walks)); g_free(task)) {
        io_priority_set_idle(task->is_idle);
        if (!walks->stopping && node_use(task->directory, ACCESS_PATH) == 0) {
            (task->name ? read_directory : find_subdirectories)(walks, task);
            node_release(task->directory);
        }
        node_unreference(task->directory);
        g_free(task->name);
    }
    return NULL;
}

int walks_start(struct stats *stats, struct walks **started, struct error *error)
{
    struct walks *walks = g_new0(struct walks, 1);
    walks->stats = stats;
    pthread_mutex_init(&walks->lock, NULL);
    pthread_mutex_init(&walks->cursors_lock, NULL);
    pthread_cond_init(&walks->work, NULL);
    for (; walks->reader_count < READERS; walks->reader_count++) {
        int failure = pthread_create(&walks->readers[walks->reader_count], NULL, run_reader, walks);
        if (failure) {
            walks_stop(walks);
            return fail(error, -failure, "cannot start a thread for prefetch: %s",
                        strerror(failure));
        }
    }
    *started = walks;
    return 0;
}

void walks_stop(struct walks *walks)
{
    if (!walks)
        return;
    pthread_mutex_lock(&walks->lock);
    walks->stopping = true;
    pthread_cond_broadcast(&walks->work);
    pthread_mutex_unlock(&walks->lock);
    for (unsigned i = 0; i < walks->reader_count; i++)
        pthread_join(walks->readers[i], NULL);
    g_free(walks);
}

/* Returns the number of the thread's walk, or 0 while that is in doubt. */
static uint64_t count_listing(struct walks *walks, pid_t thread)
{
    LOCKED(&walks->lock);
    uint64_t now = now_us();
    struct walker *walker = &walks->walkers[thread % WALKERS];
    if (walker->thread != thread || now - walker->last_us > MAX_PAUSE_US)
        *walker = (struct walker){.thread = thread, .walk = ++walks->walks_begun};
    walker->last_us = now;
    walker->listings = MIN(walker->listings + 1, LISTINGS_OF_A_WALK);
    return walker->listings == LISTINGS_OF_A_WALK ? walker->walk : 0;
}

void walks_note_cold_listing(struct walks *walks, pid_t thread, struct node *directory)
{
    /* All threads outside of our PID namespace have the number 0. */
    uint64_t walk = thread > 0 ? count_listing(walks, thread) : 0;
    struct node *parent = walk ? node_reference_parent(directory) : NULL;
    if (!parent)
        return;
    add_task(walks, parent, NULL, walk);
    node_unreference(parent);
}
