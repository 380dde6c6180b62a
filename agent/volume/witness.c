#include "agent/volume/witness.h"

#include <string.h>

#include "common/wire.h"

/* The superblock keeps a place of its own, because a mount elsewhere would change it. */
enum {
    UUID,
    SUPERBLOCK,
    FIRST_RECENT
};

static bool overlaps(const struct witness *witness, uint64_t offset, uint64_t length)
{
    return witness->length > 0 && offset < witness->offset + witness->length &&
           witness->offset < offset + length;
}

static struct witness witness_of(uint64_t offset, const uint8_t *data, uint32_t length)
{
    return (struct witness){offset, wire_hash(data, length), length};
}

void witnesses_set_superblock(struct witnesses *witnesses, uint64_t uuid_offset,
                              const uint8_t *superblock, uint32_t length)
{
    memcpy(witnesses->uuid, superblock + uuid_offset % length, WITNESS_UUID_SIZE);
    witnesses->spans[UUID] = witness_of(uuid_offset, witnesses->uuid, WITNESS_UUID_SIZE);
    witnesses->spans[SUPERBLOCK] = witness_of(round_down(uuid_offset, length), superblock, length);
}

void witnesses_see_write(struct witnesses *witnesses, const struct block_write *write)
{
    struct witness *uuid = &witnesses->spans[UUID];
    if (!overlaps(uuid, write->offset, write->length))
        return;
    uint64_t from = MAX(uuid->offset, write->offset);
    uint64_t to = MIN(uuid->offset + uuid->length, write->offset + write->length);
    if (memcmp(witnesses->uuid + (from - uuid->offset), write->data + (from - write->offset),
               to - from) != 0)
        uuid->length = 0;
}

void witnesses_see_durable(struct witnesses *witnesses, const struct piece *piece, bool enlist)
{
    for (int i = SUPERBLOCK; i < WITNESS_COUNT; i++)
        if (overlaps(&witnesses->spans[i], piece->offset, piece->length))
            witnesses->spans[i].length = 0;

    int place = SUPERBLOCK;
    if (!overlaps(&witnesses->spans[UUID], piece->offset, piece->length)) {
        if (!enlist)
            return;
        place = FIRST_RECENT + witnesses->next++ % (WITNESS_COUNT - FIRST_RECENT);
    }
    witnesses->spans[place] = witness_of(piece->offset, piece->data, piece->length);
}

void witnesses_forget(struct witnesses *witnesses, uint64_t offset, uint64_t length)
{
    for (int i = 0; i < WITNESS_COUNT; i++)
        if (overlaps(&witnesses->spans[i], offset, length))
            witnesses->spans[i].length = 0;
}

void witnesses_select(const struct witnesses *witnesses, const struct queue *queue,
                      struct witness out[WITNESS_COUNT])
{
    for (int i = 0; i < WITNESS_COUNT; i++) {
        out[i] = witnesses->spans[i];
        if (i != UUID && queue_find(queue, out[i].offset))
            out[i].length = 0;
    }
}
