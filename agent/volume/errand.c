/* Running an errand on its thread. */
#include <sys/eventfd.h>

#include "agent/volume/disk_state.h"

static int perform(struct errand *errand)
{
    struct link *link = errand->link;
    switch (errand->kind) {
    case ERRAND_CONNECT:
        return link_connect(link, &errand->error);
    case ERRAND_RECHECK:
        session_recheck(link->session);
        return 0;
    case ERRAND_DIAGNOSE:
        return link_diagnose_batch(link, &errand->error);
    case ERRAND_SEARCH:
        return link_find_mailbox(link, PREDECESSOR_NONE, &errand->error);
    case ERRAND_PROVE:
        return link_prove_mailbox(link, errand->offset, errand->data, errand->length,
                                  &errand->error);
    case ERRAND_DISCARD:
        return link_discard(link, errand->offset, errand->length, &errand->error);
    case ERRAND_GROW:
        return link_grow(link, &errand->error);
    case ERRAND_NONE:
        break;
    }
    g_assert_not_reached();
}

static void *run(void *context)
{
    struct errand *errand = context;
    errand->result = perform(errand);
    eventfd_write(errand->done_fd, 1);
    return NULL;
}

void errand_start(struct disk *disk, enum errand_kind kind)
{
    disk->errand.kind = kind;
    disk->errand_running = true;
    /* Without a thread it still gets done, though requests wait unanswered meanwhile. */
    disk->errand_has_thread = pthread_create(&disk->errand_thread, NULL, run, &disk->errand) == 0;
    if (!disk->errand_has_thread)
        run(&disk->errand);
}

void errand_join(struct disk *disk)
{
    eventfd_t count;
    eventfd_read(disk->errand.done_fd, &count);
    if (disk->errand_has_thread)
        pthread_join(disk->errand_thread, NULL);
    disk->errand_running = false;
}
