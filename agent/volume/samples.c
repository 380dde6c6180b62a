#include "agent/volume/samples.h"

#include <string.h>

#include "common/wire.h"

static bool overlaps(const struct sample *sample, uint64_t offset, uint64_t length)
{
    return sample->length > 0 && offset < sample->offset + sample->length &&
           sample->offset < offset + length;
}

static struct sample sample_of(uint64_t offset, const uint8_t *data, uint32_t length)
{
    return (struct sample){offset, wire_hash(data, length), length};
}

void samples_set_superblock(struct samples *samples, uint64_t uuid_offset,
                            const uint8_t *superblock, uint32_t length)
{
    memcpy(samples->uuid, superblock + uuid_offset % length, SAMPLE_UUID_SIZE);
    samples->spans[SAMPLE_UUID] = sample_of(uuid_offset, samples->uuid, SAMPLE_UUID_SIZE);
    samples->spans[SAMPLE_SUPERBLOCK] =
        sample_of(round_down(uuid_offset, length), superblock, length);
}

void samples_see_write(struct samples *samples, const struct block_write *write)
{
    struct sample *uuid = &samples->spans[SAMPLE_UUID];
    if (!overlaps(uuid, write->offset, write->length))
        return;
    uint64_t from = MAX(uuid->offset, write->offset);
    uint64_t to = MIN(uuid->offset + uuid->length, write->offset + write->length);
    if (memcmp(samples->uuid + (from - uuid->offset), write->data + (from - write->offset),
               to - from) != 0)
        uuid->length = 0;
}

void samples_see_durable(struct samples *samples, const struct piece *piece, bool enlist)
{
    for (int i = SAMPLE_SUPERBLOCK; i < SAMPLE_COUNT; i++)
        if (overlaps(&samples->spans[i], piece->offset, piece->length))
            samples->spans[i].length = 0;

    int place = SAMPLE_SUPERBLOCK;
    if (!overlaps(&samples->spans[SAMPLE_UUID], piece->offset, piece->length)) {
        if (!enlist)
            return;
        place = SAMPLE_FIRST_RECENT + samples->next++ % (SAMPLE_COUNT - SAMPLE_FIRST_RECENT);
    }
    samples->spans[place] = sample_of(piece->offset, piece->data, piece->length);
}

void samples_forget(struct samples *samples, uint64_t offset, uint64_t length)
{
    for (int i = 0; i < SAMPLE_COUNT; i++)
        if (overlaps(&samples->spans[i], offset, length))
            samples->spans[i].length = 0;
}

/* Not by a write that has never left: an outage queues just those that an heir changes too. */
static bool may_have_changed(const struct queue *queue, uint64_t offset)
{
    for (const struct piece *piece = queue_find(queue, offset); piece; piece = piece->older)
        if (piece->ever_sent)
            return true;
    return false;
}

void samples_select(const struct samples *samples, const struct queue *queue,
                    struct sample out[SAMPLE_COUNT])
{
    for (int i = 0; i < SAMPLE_COUNT; i++) {
        out[i] = samples->spans[i];
        if (i != SAMPLE_UUID && may_have_changed(queue, out[i].offset))
            out[i].length = 0;
    }
}

bool sample_matches(const struct sample *sample, const uint8_t *content)
{
    return wire_hash(content, sample->length) == sample->hash;
}
