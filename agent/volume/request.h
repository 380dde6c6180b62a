/* What the loop device and the client ask of the volume, and lists of those that must wait. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

enum request_kind {
    REQUEST_READ,
    REQUEST_FETCH, /* a read for the sake of the cache */
    REQUEST_WRITE,
    REQUEST_PATCH, /* the data is a run of patches, as channel.h has them */
    REQUEST_FLUSH,
    REQUEST_BARRIER, /* a flush that is known only to order: nobody takes it for durability */
    REQUEST_DISCARD,
    REQUEST_GROW,
};

/* Called once for each request, maybe before its call returns. `data` is for reads. */
typedef void request_reply(void *cookie, int result, const void *data, size_t length);

struct request {
    enum request_kind kind;
    request_reply *reply; /* NULL once it has been called */
    void *cookie;
    uint64_t offset, length;
    const uint8_t *data; /* good only during volume_submit() */

    /* The volume's own. */
    GList link;
    uint64_t arrived_us;
    uint64_t sequence; /* flushes: what must be durable first; discards: their own place */
    uint64_t memory;   /* writes: what it added to the queue */
    bool is_stream;    /* reads: it is far into a sequential run */
    bool started;      /* a command is working on it */
};

void request_answer(struct request *request, int result, const void *data);

/* How many of the request's bytes lie in a range. */
static inline uint64_t request_bytes_in(const struct request *request, uint64_t offset,
                                        uint64_t length)
{
    uint64_t start = MAX(offset, request->offset);
    uint64_t end = MIN(offset + length, request->offset + request->length);
    return end > start ? end - start : 0;
}

/* Adds a copy to the end of the list. */
struct request *requests_add(GQueue *list, const struct request *request);

static inline struct request *requests_first(const GQueue *list)
{
    return list->head ? list->head->data : NULL;
}

/* UINT64_MAX if the list is empty. */
static inline uint64_t requests_oldest_us(const GQueue *list)
{
    return list->head ? requests_first(list)->arrived_us : UINT64_MAX;
}

/* Answers it, unless that has been done, and frees it. */
void requests_finish(GQueue *list, struct request *request, int result);

/*
 * Fails those that arrived by `limit_us`, and returns when the next did, or UINT64_MAX. One that
 * has started stays listed, because its command is still in flight.
 */
uint64_t requests_fail(GQueue *list, uint64_t limit_us);
