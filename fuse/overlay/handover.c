#include "fuse/overlay/handover.h"

#include "agent/files/rings.h"
#include "common/util.h"
#include "fuse/overlay/directories.h"
#include "fuse/overlay/modes.h"
#include "fuse/overlay/saved_nodes.h"
#include "fuse/overlay/workers.h"

#define LOOK_US US_PER_MS

/* Other threads drain, so that a target which hangs cannot keep this one past its deadline. */
int overlay_catch_up(struct overlay *overlay, uint64_t deadline_us, struct error *error)
{
    for (uint64_t started_us = now_us(); flusher_hasten(overlay->flusher, started_us);
         g_usleep(LOOK_US))
        if (now_us() >= deadline_us)
            return fail(error, -ETIMEDOUT, "held writes could not be stored in time");
    return 0;
}

int overlay_quiesce(struct overlay *overlay, uint64_t deadline_us, struct error *error)
{
    workers_set_intake(overlay->workers, false);
    for (; !workers_have_answered_all(overlay->workers); g_usleep(LOOK_US)) {
        if (now_us() >= deadline_us)
            return fail(error, -ETIMEDOUT, "programs' requests could not be answered in time");
        /* A write may be waiting for room. */
        flusher_hasten(overlay->flusher, now_us());
    }
    if (overlay->is_unmounted)
        return fail(error, -ENODEV, "it is being unmounted");
    /* Programs ask the new process for their rings again. */
    rings_revoke_all(overlay->rings, "bassd was being restarted");
    return overlay_catch_up(overlay, deadline_us, error);
}

void overlay_carry_on(struct overlay *overlay)
{
    workers_set_intake(overlay->workers, true);
}

void overlay_save(struct overlay *overlay, struct parcel *state)
{
    saved_nodes_put(&overlay->nodes, state);
    open_files_save(overlay->open_files, state);
    directories_save(overlay->directories, state);
    flusher_save(overlay->flusher, state);
    parcel_put_number(state, "losses.seen-by-syncfs", overlay->errors_seen_by_syncfs);
    parcel_put_number(state, "losses.seen-by-flush", overlay->errors_seen_by_flush);
}

void overlay_restore(struct overlay *overlay, struct parcel *state)
{
    G_GNUC_UNUSED g_autoptr(GArray) nodes =
        saved_nodes_take(&overlay->nodes, overlay->flusher, state);
    open_files_restore(overlay->open_files, &overlay->nodes, state);
    directories_restore(overlay->directories, &overlay->nodes, state);
    flusher_restore(overlay->flusher, state);
    overlay->errors_seen_by_syncfs = parcel_number(state, "losses.seen-by-syncfs");
    overlay->errors_seen_by_flush = parcel_number(state, "losses.seen-by-flush");
}

void overlay_take_over(struct overlay *overlay)
{
    g_autoptr(GPtrArray) files = open_files_list(overlay->open_files);
    for (unsigned i = 0; i < files->len; i++)
        modes_rejoin(overlay, files->pdata[i]);
    workers_set_intake(overlay->workers, true);
}
