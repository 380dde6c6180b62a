#include "agent/volume/saved_volume.h"

#include "common/log.h"

struct sample_row {
    uint64_t offset, length, hash;
};

void saved_volume_put(const struct samples *samples, const struct cache *cache,
                      const struct mailbox_history *mailboxes, struct parcel *state)
{
    struct sample_row rows[SAMPLE_COUNT];
    for (int i = 0; i < SAMPLE_COUNT; i++) {
        const struct sample *span = &samples->spans[i];
        rows[i] = (struct sample_row){span->offset, span->length, span->hash};
    }
    parcel_put_rows(state, "samples", rows, SAMPLE_COUNT, sizeof *rows);
    parcel_put_rows(state, "samples.uuid", samples->uuid, 1, sizeof samples->uuid);
    parcel_put_table(state, "kept", cache->kept.runs);
    parcel_put_number(state, "mailbox.opened", mailboxes->opened);
    parcel_put_rows(state, "mailbox.rejected", mailboxes->rejected, MAILBOX_MAX_REJECTED,
                    sizeof *mailboxes->rejected);
}

static void take_kept(struct cache *cache, struct parcel *state)
{
    g_autoptr(GArray) runs = parcel_table(state, "kept", sizeof(struct kept_run));
    bool all_fit = true;
    for (unsigned i = 0; i < runs->len; i++) {
        struct kept_run run = g_array_index(runs, struct kept_run, i);
        all_fit &=
            cache_keep(cache, run.start * VOLUME_BLOCK, (run.end - run.start) * VOLUME_BLOCK) == 0;
    }
    if (!all_fit)
        log_warning("the cache now has no room for all that 'bassctl cache keep' had named");
}

void saved_volume_take(struct samples *samples, struct cache *cache,
                       struct mailbox_history *mailboxes, struct parcel *state)
{
    struct sample_row rows[SAMPLE_COUNT] = {0};
    parcel_copy_rows(state, "samples", rows, SAMPLE_COUNT, sizeof *rows);
    for (int i = 0; i < SAMPLE_COUNT; i++)
        samples->spans[i] = (struct sample){
            .offset = rows[i].offset, .hash = rows[i].hash, .length = rows[i].length};
    parcel_copy_rows(state, "samples.uuid", samples->uuid, 1, sizeof samples->uuid);
    take_kept(cache, state);
    mailboxes->opened = parcel_number(state, "mailbox.opened");
    parcel_copy_rows(state, "mailbox.rejected", mailboxes->rejected, MAILBOX_MAX_REJECTED,
                     sizeof *mailboxes->rejected);
}
