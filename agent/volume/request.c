#include "agent/volume/request.h"

#include <errno.h>

void request_answer(struct request *request, int result, const void *data)
{
    request_reply *reply = request->reply;
    request->reply = NULL;
    if (reply)
        reply(request->cookie, result, data, request->length);
}

struct request *requests_add(GQueue *list, const struct request *request)
{
    struct request *kept = g_memdup2(request, sizeof *request);
    kept->data = NULL;
    kept->link = (GList){.data = kept};
    g_queue_push_tail_link(list, &kept->link);
    return kept;
}

void requests_finish(GQueue *list, struct request *request, int result)
{
    request_answer(request, result, NULL);
    g_queue_unlink(list, &request->link);
    g_free(request);
}

uint64_t requests_fail(GQueue *list, uint64_t limit_us)
{
    for (GList *link = list->head, *next; link; link = next) {
        struct request *request = link->data;
        next = link->next;
        if (request->arrived_us > limit_us)
            return request->arrived_us;
        if (request->started)
            request_answer(request, -EIO, NULL);
        else
            requests_finish(list, request, -EIO);
    }
    return UINT64_MAX;
}
