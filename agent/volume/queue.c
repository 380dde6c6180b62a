#include "agent/volume/queue.h"

#include <assert.h>
#include <string.h>

#include "common/util.h"

/* What malloc() and the index add to each piece. */
#define BOOKKEEPING_BYTES 48

/* The index's keys are pieces, of which it looks only at the offset that comes first. */
static guint hash_block(gconstpointer offset)
{
    return (guint)(*(const uint64_t *)offset / VOLUME_BLOCK);
}

static gboolean same_block(gconstpointer a, gconstpointer b)
{
    return *(const uint64_t *)a / VOLUME_BLOCK == *(const uint64_t *)b / VOLUME_BLOCK;
}

static size_t piece_size(const struct piece *piece)
{
    return sizeof *piece + piece->length +
           (piece->length == VOLUME_BLOCK ? sizeof(struct hint) : 0);
}

static uint64_t piece_memory(const struct piece *piece)
{
    return piece_size(piece) + BOOKKEEPING_BYTES;
}

static void empty_lanes(struct queue *queue)
{
    for (int lane = 0; lane < LANE_COUNT; lane++)
        queue->lanes[lane] = (struct piece_list){.tail = &queue->lanes[lane].head};
}

static void join_lane(struct queue *queue, struct piece *piece)
{
    piece->lane = queue->has_mailbox && !piece->bulk ? LANE_BATCH : LANE_SECTORS;
    piece->next_in_lane = NULL;
    struct piece_list *lane = &queue->lanes[piece->lane];
    *lane->tail = piece;
    lane->tail = &piece->next_in_lane;
    lane->bytes += piece->length;
}

void queue_init(struct queue *queue, uint32_t sector_size)
{
    *queue = (struct queue){
        .newest_in_block = g_hash_table_new(hash_block, same_block),
        .copy_sources = g_hash_table_new(NULL, NULL),
        .sector_size = sector_size,
    };
    empty_lanes(queue);
}

void queue_clear(struct queue *queue)
{
    g_hash_table_destroy(queue->newest_in_block);
    g_hash_table_destroy(queue->copy_sources);
    for (struct piece *piece = queue->oldest, *next; piece; piece = next) {
        next = piece->next;
        g_free(piece);
    }
}

uint64_t queue_seal(struct queue *queue)
{
    return queue->sealed_sequence = ++queue->last_sequence;
}

void queue_add_barrier(struct queue *queue)
{
    assert(!queue_has_barrier(queue));
    queue->barrier_sequence = queue->sealed_sequence = queue->last_sequence;
}

uint64_t queue_bytes(const struct queue *queue)
{
    uint64_t bytes = 0;
    for (const struct piece *piece = queue->oldest; piece; piece = piece->next)
        bytes += piece->length;
    return bytes;
}

const struct hint *piece_hint(const struct piece *piece)
{
    return piece->hinted ? (const struct hint *)(piece->data + VOLUME_BLOCK) : NULL;
}

struct piece *queue_find(const struct queue *queue, uint64_t offset)
{
    return g_hash_table_lookup(queue->newest_in_block, &offset);
}

static bool contains(const struct piece *piece, uint64_t offset, uint64_t end)
{
    return piece->offset <= offset && end <= piece->offset + piece->length;
}

/* The bytes may reach the target earlier than writes between the two, as a disk's cache allows. */
static void overwrite(struct piece *piece, const struct block_write *write)
{
    memcpy(piece->data + (write->offset - piece->offset), write->data, write->length);
    piece->hinted = piece->hinted && write->hint;
    if (piece->hinted)
        for (int word = 0; word < HINT_WORDS; word++)
            ((struct hint *)(piece->data + VOLUME_BLOCK))->words[word] |= write->hint->words[word];
}

/* A patch may be given up, and then only its own file is told. */
static bool shares_fate(const struct piece *piece, const struct block_write *write)
{
    return !piece->is_patch || (write->is_patch && write->owner == piece->owner);
}

void queue_add(struct queue *queue, const struct block_write *write)
{
    assert(write->length > 0 && write->offset % VOLUME_BLOCK + write->length <= VOLUME_BLOCK);
    struct piece *older = queue_find(queue, write->offset);
    if (older && older->state == PIECE_PENDING && older->sequence > queue->sealed_sequence &&
        shares_fate(older, write) &&
        contains(older, write->offset, write->offset + write->length)) {
        overwrite(older, write);
        return;
    }

    struct piece header = {
        .offset = write->offset,
        .sequence = ++queue->last_sequence,
        .owner = write->owner,
        .older = older,
        .is_patch = write->is_patch,
        .length = write->length,
        .bulk = write->bulk,
        .origin = write->origin,
        .hinted = write->hint != NULL,
    };
    struct piece *piece = g_malloc(piece_size(&header));
    *piece = header;
    memcpy(piece->data, write->data, write->length);
    if (write->hint)
        memcpy(piece->data + VOLUME_BLOCK, write->hint, sizeof *write->hint);

    if (older)
        older->newer = piece;
    g_hash_table_add(queue->newest_in_block, piece);
    *(queue->newest ? &queue->newest->next : &queue->oldest) = piece;
    queue->newest = piece;
    if (!queue->first_unstored)
        queue->first_unstored = piece;
    queue->memory += piece_memory(piece);
    queue->unstored_patches += piece->is_patch;
    join_lane(queue, piece);
}

/* The newest piece that has all of [offset, end), or else the oldest in that block. */
static const struct piece *bottom_layer(const struct queue *queue, uint64_t offset, uint64_t end)
{
    const struct piece *piece = queue_find(queue, offset);
    while (piece && piece->older && !contains(piece, offset, end))
        piece = piece->older;
    return piece;
}

static uint64_t end_in_block(uint64_t offset, uint64_t end)
{
    return MIN(end, round_down(offset, VOLUME_BLOCK) + VOLUME_BLOCK);
}

bool queue_covers(const struct queue *queue, uint64_t offset, uint64_t length)
{
    for (uint64_t at = offset, end; at < offset + length; at = end) {
        end = end_in_block(at, offset + length);
        const struct piece *piece = bottom_layer(queue, at, end);
        if (!piece || !contains(piece, at, end))
            return false;
    }
    return true;
}

void queue_show(const struct queue *queue, uint64_t since, uint64_t offset, uint8_t *content,
                uint64_t length)
{
    for (uint64_t at = offset, end; at < offset + length; at = end) {
        end = end_in_block(at, offset + length);
        for (const struct piece *piece = bottom_layer(queue, at, end); piece;
             piece = piece->newer) {
            uint64_t from = MAX(at, piece->offset), to = MIN(end, piece->offset + piece->length);
            if (from < to && piece->sequence > since)
                memcpy(content + (from - offset), piece->data + (from - piece->offset), to - from);
        }
    }
}

bool queue_blocks_read(const struct queue *queue, uint64_t offset, uint64_t length)
{
    for (uint64_t at = offset; at < offset + length; at = end_in_block(at, UINT64_MAX))
        for (const struct piece *piece = queue_find(queue, at); piece && !piece->settled;
             piece = piece->older)
            if (piece->state == PIECE_SENT || piece->wanted)
                return true;
    return false;
}

static bool share_a_sector(const struct piece *a, const struct piece *b, uint32_t sector_size)
{
    return round_down(a->offset, sector_size) < b->offset + b->length &&
           round_down(b->offset, sector_size) < a->offset + a->length;
}

/* A batch has its blocks to itself, because bass-target may rewrite any sector in them. */
enum turn queue_turn(const struct queue *queue, const struct piece *piece)
{
    if (piece->lane == LANE_SECTORS &&
        g_hash_table_contains(queue->copy_sources, GSIZE_TO_POINTER(piece->offset / VOLUME_BLOCK)))
        return TURN_WAIT;
    for (const struct piece *older = piece->older; older && !older->settled; older = older->older) {
        if (older->state == PIECE_STORED)
            continue;
        if (piece->lane == LANE_BATCH)
            return older->lane == LANE_BATCH && older->state == PIECE_SENT ? TURN_GO_BEHIND
                                                                           : TURN_WAIT;
        if (older->lane == LANE_BATCH || older->has_block ||
            share_a_sector(older, piece, queue->sector_size))
            return TURN_WAIT;
    }
    return TURN_GO;
}

struct piece *queue_take(struct queue *queue, struct piece **place)
{
    struct piece *piece = *place;
    assert(piece->state == PIECE_PENDING);
    struct piece_list *lane = &queue->lanes[piece->lane];
    *place = piece->next_in_lane;
    if (!*place)
        lane->tail = place;
    lane->bytes -= piece->length;
    piece->state = PIECE_SENT;
    queue->sent_patches += piece->is_patch;
    piece->ever_sent = true;
    piece->wanted = false;
    return piece;
}

void queue_mark_stored(struct queue *queue, struct piece *piece)
{
    assert(piece->state == PIECE_SENT);
    piece->state = PIECE_STORED;
    queue->unstored_patches -= piece->is_patch;
    queue->sent_patches -= piece->is_patch;
    queue->stored_patches += piece->is_patch;
    queue->stored_memory += piece_memory(piece);
    if (!piece->older || piece->older->settled)
        for (; piece && piece->state == PIECE_STORED; piece = piece->newer)
            piece->settled = true;
    while (queue->first_unstored && queue->first_unstored->state == PIECE_STORED)
        queue->first_unstored = queue->first_unstored->next;
}

static uint64_t last_before_unstored(const struct queue *queue)
{
    for (const struct piece *piece = queue->first_unstored; piece; piece = piece->next)
        if (piece->state == PIECE_PENDING ||
            (piece->state == PIECE_SENT && piece->lane == LANE_SECTORS))
            return piece->sequence - 1;
    return queue->last_sequence;
}

uint64_t queue_flushable(const struct queue *queue, uint64_t limit)
{
    uint64_t sequence = MIN(last_before_unstored(queue), limit);
    return sequence < queue->least_flushable ? queue->durable_sequence : sequence;
}

static void unlink_from_block(struct queue *queue, struct piece *piece)
{
    if (piece->older)
        piece->older->newer = piece->newer;
    if (piece->newer)
        piece->newer->older = piece->older;
    else if (piece->older)
        g_hash_table_add(queue->newest_in_block, piece->older);
    else
        g_hash_table_remove(queue->newest_in_block, piece);
}

struct piece *queue_pop_durable(struct queue *queue, uint64_t sequence)
{
    struct piece *piece = queue->oldest;
    if (!piece || piece->sequence > sequence) {
        queue->durable_sequence = sequence;
        return NULL;
    }
    assert(piece->state == PIECE_STORED);

    queue->oldest = piece->next;
    if (!queue->oldest)
        queue->newest = NULL;
    unlink_from_block(queue, piece);
    queue->memory -= piece_memory(piece);
    queue->stored_memory -= piece_memory(piece);
    return piece;
}

void queue_resend(struct queue *queue)
{
    empty_lanes(queue);
    queue->unstored_patches = queue->sent_patches = 0;
    for (struct piece *piece = queue->first_unstored; piece; piece = piece->next) {
        if (piece->state == PIECE_STORED)
            continue;
        piece->send_whole |= piece->state == PIECE_SENT;
        piece->state = PIECE_PENDING;
        piece->wanted = false;
        queue->unstored_patches += piece->is_patch;
        join_lane(queue, piece);
    }
}

void queue_set_mailbox(struct queue *queue, bool has_mailbox)
{
    if (has_mailbox == queue->has_mailbox)
        return;
    queue->has_mailbox = has_mailbox;
    queue_resend(queue);
}

/*
 * What follows the barrier may have landed already. Then no byte before it may go back to an
 * earlier content, not even until the replay reaches the later one.
 */
static void drop_superseded_content(struct queue *queue)
{
    uint64_t last = queue->barrier_sequence;
    uint8_t content[VOLUME_BLOCK];
    for (struct piece *first = queue->oldest; first && first->sequence <= last;
         first = first->next) {
        if (first->older || !first->newer)
            continue;
        for (const struct piece *piece = first; piece && piece->sequence <= last;
             piece = piece->newer)
            memcpy(content + piece->offset % VOLUME_BLOCK, piece->data, piece->length);
        for (struct piece *piece = first; piece && piece->sequence <= last; piece = piece->newer)
            memcpy(piece->data, content + piece->offset % VOLUME_BLOCK, piece->length);
    }
}

/*
 * Laid over a later write that has landed, a patch would tear its sector. So one that such a write
 * contains is left out, and no flush counts until that write is stored.
 */
static void mark_contained_patches(struct queue *queue)
{
    uint64_t last = queue_has_barrier(queue) ? queue->barrier_sequence : queue->last_sequence;
    for (struct piece *patch = queue->oldest; patch; patch = patch->next) {
        if (!patch->is_patch)
            continue;
        struct piece *later = patch->newer;
        while (later &&
               (later->is_patch || !contains(later, patch->offset, patch->offset + patch->length)))
            later = later->newer;
        if (!later || later->sequence > last)
            continue;
        patch->is_dropped = true;
        later->ever_sent |= patch->ever_sent;
        queue->least_flushable = MAX(queue->least_flushable, later->sequence);
    }
}

void queue_replay(struct queue *queue)
{
    drop_superseded_content(queue);
    mark_contained_patches(queue);
    for (struct piece *piece = queue->oldest; piece; piece = piece->next) {
        piece->state = PIECE_PENDING;
        piece->send_whole = true;
        piece->settled = false;
    }
    queue->stored_memory = 0;
    queue_remove_dropped(queue);
}

void queue_remove_dropped(struct queue *queue)
{
    queue->newest = NULL;
    for (struct piece **place = &queue->oldest, *piece; (piece = *place);) {
        assert(piece->state == PIECE_PENDING);
        if (!piece->is_dropped) {
            queue->newest = piece;
            place = &piece->next;
            continue;
        }
        *place = piece->next;
        unlink_from_block(queue, piece);
        queue->memory -= piece_memory(piece);
        g_free(piece);
    }
    queue->first_unstored = queue->oldest;
    queue_resend(queue);
}
