#include "agent/files/losses.h"

#include <assert.h>
#include <errno.h>

#include "common/lock.h"
#include "common/log.h"

/* Each takes about 70 bytes. */
#define MAX_PATCHED_FILES 16384

struct patched_file {
    struct file_id id; /* the key is its inode */
    unsigned calls;    /* of volume_patch(), under way */
    uint64_t last_call;
};

struct losses {
    const struct volume_client *volume;
    struct stats *stats;

    /* Guards the rest. Whoever finds the cursor past a loss also finds that in `lost`. */
    pthread_mutex_t lock;
    uint64_t cursor;
    uint64_t ended_calls;
    GHashTable *patched; /* files with patches that no flush of ours has covered */
    GHashTable *lost;    /* of struct file_id, by inode */
    uint64_t error_count;
    int last_error;
};

static_assert(offsetof(struct patched_file, id.inode) == 0, "an entry is its own key");

struct losses *losses_new(const struct volume_client *volume, struct stats *stats)
{
    struct losses *losses = g_new0(struct losses, 1);
    losses->volume = volume;
    losses->stats = stats;
    pthread_mutex_init(&losses->lock, NULL);
    losses->patched = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    losses->lost = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    return losses;
}

void losses_free(struct losses *losses)
{
    g_hash_table_destroy(losses->patched);
    g_hash_table_destroy(losses->lost);
    g_free(losses);
}

/* Called with the lock, as is every static function here. */
static void count_error(struct losses *losses, int error)
{
    losses->error_count++;
    losses->last_error = error;
}

static void blame(struct losses *losses, struct file_id file)
{
    if (g_hash_table_add(losses->lost, g_memdup2(&file, sizeof file)))
        log_error("writes to inode %ju were lost, as the target cannot read their block; its next "
                  "fsync will fail",
                  (uintmax_t)file.inode);
}

static void blame_patched(void *file, void *value, void *losses)
{
    (void)value;
    blame(losses, ((const struct patched_file *)file)->id);
}

static void collect(struct losses *losses)
{
    for (uint64_t inode;
         losses->volume && volume_next_lost_patch(losses->volume, &losses->cursor, &inode);) {
        const struct patched_file *file = g_hash_table_lookup(losses->patched, &inode);
        if (inode == VOLUME_ANY_OWNER)
            g_hash_table_foreach(losses->patched, blame_patched, losses);
        else
            blame(losses, file ? file->id : (struct file_id){.inode = inode});
        count_error(losses, -EIO);
        stats_add(&losses->stats->drain_errors, 1);
    }
}

void losses_begin_patches(struct losses *losses, struct file_id id)
{
    assert(id.inode != VOLUME_ANY_OWNER);
    LOCKED(&losses->lock);
    /* Often, so that the volume's list seldom overflows. */
    collect(losses);
    struct patched_file *file = g_hash_table_lookup(losses->patched, &id.inode);
    if (!file) {
        file = g_new0(struct patched_file, 1);
        file->id = id;
        g_hash_table_add(losses->patched, file);
    }
    /* If the number was a deleted file's, it is safe to blame the new one for both. */
    file->id = id;
    file->calls++;
}

void losses_end_patches(struct losses *losses, struct file_id id)
{
    LOCKED(&losses->lock);
    struct patched_file *file = g_hash_table_lookup(losses->patched, &id.inode);
    assert(file && file->calls > 0);
    file->calls--;
    file->last_call = ++losses->ended_calls;
}

uint64_t losses_before_flush(struct losses *losses)
{
    LOCKED(&losses->lock);
    return losses->ended_calls;
}

static gboolean is_flushed(void *key, void *value, void *before)
{
    (void)value;
    const struct patched_file *file = key;
    return file->calls == 0 && file->last_call <= *(const uint64_t *)before;
}

void losses_after_flush(struct losses *losses, uint64_t before)
{
    LOCKED(&losses->lock);
    collect(losses);
    g_hash_table_foreach_remove(losses->patched, is_flushed, &before);
}

bool losses_need_flush(struct losses *losses)
{
    LOCKED(&losses->lock);
    return g_hash_table_size(losses->patched) > MAX_PATCHED_FILES;
}

bool losses_are_untaken(struct losses *losses)
{
    LOCKED(&losses->lock);
    collect(losses);
    return g_hash_table_size(losses->lost) > 0;
}

bool losses_take(struct losses *losses, struct file_id file)
{
    LOCKED(&losses->lock);
    collect(losses);
    const struct file_id *lost = g_hash_table_lookup(losses->lost, &file.inode);
    if (!lost)
        return false;
    /* Another generation is a deleted file, whose loss no longer matters. */
    bool same = !lost->generation || !file.generation || lost->generation == file.generation;
    g_hash_table_remove(losses->lost, &file.inode);
    return same;
}

void losses_note_error(struct losses *losses, int error)
{
    assert(error < 0);
    LOCKED(&losses->lock);
    count_error(losses, error);
}

int losses_check_all(struct losses *losses, _Atomic uint64_t *seen)
{
    LOCKED(&losses->lock);
    collect(losses);
    bool missed = atomic_exchange(seen, losses->error_count) != losses->error_count;
    return missed ? losses->last_error : 0;
}

struct lost_file_row {
    uint64_t inode, generation;
};

void losses_save(struct losses *losses, struct parcel *parcel)
{
    LOCKED(&losses->lock);
    collect(losses);
    g_autoptr(GArray) rows = g_array_new(false, false, sizeof(struct lost_file_row));
    GHashTableIter lost;
    g_hash_table_iter_init(&lost, losses->lost);
    for (struct file_id *file; g_hash_table_iter_next(&lost, (void **)&file, NULL);)
        g_array_append_vals(rows, &(struct lost_file_row){file->inode, file->generation}, 1);
    parcel_put_table(parcel, "losses.files", rows);
    parcel_put_number(parcel, "losses.count", losses->error_count);
    parcel_put_number(parcel, "losses.errno", -losses->last_error);
}

void losses_restore(struct losses *losses, struct parcel *parcel)
{
    LOCKED(&losses->lock);
    g_autoptr(GArray) rows = parcel_table(parcel, "losses.files", sizeof(struct lost_file_row));
    for (unsigned i = 0; i < rows->len; i++) {
        const struct lost_file_row *row = &g_array_index(rows, struct lost_file_row, i);
        struct file_id file = {row->inode, row->generation};
        g_hash_table_add(losses->lost, g_memdup2(&file, sizeof file));
    }
    losses->error_count = parcel_number(parcel, "losses.count");
    losses->last_error = -(int)parcel_number(parcel, "losses.errno");
}
