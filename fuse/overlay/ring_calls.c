#include "fuse/overlay/ring_calls.h"

#include <string.h>

#include "common/util.h"
#include "fuse/overlay/grants.h"
#include "fuse/overlay/learning.h"

struct message {
    struct ring_call call;
    uint8_t data[RING_MAX_READ];
};

static enum ring_answer give_up(const struct open_file *file, const struct ring_call *call)
{
    static const char *const reasons[RING_REVOKE_REASONS] = {
        [RING_REVOKE_CACHED] = "pages of it may still be cached, as when they are mapped",
        [RING_REVOKE_UNPROFITABLE] = "it is read more often than overwritten",
        [RING_REVOKE_FLAGS] = "O_APPEND or O_DIRECT was turned on",
    };
    if (!file->writing || call->revoke_reason >= RING_REVOKE_REASONS)
        return RING_DECLINED;
    ring_revoke(file->node->ring, reasons[call->revoke_reason]);
    return RING_DONE;
}

/* Then no mapping has a page, and so no store is waiting in the kernel's cache. */
static bool has_grant(const struct open_file *file, const struct ring_call *call)
{
    return file->has_had_ring && ring_honours(file->node->ring, call->grant);
}

/* Unlike the kernel, it asks for no more than the program does, so held bytes can be enough. */
static enum ring_answer read_bytes(const struct open_file *file, struct message *message,
                                   size_t room)
{
    struct ring_call *call = &message->call;
    if (!file->mappable || !has_grant(file, call) || call->length == 0 || call->length > room ||
        call->offset > INT64_MAX - RING_MAX_READ)
        return RING_DECLINED;
    learning_note_request(file->node);
    call->was_held = absorber_read_held(file->absorber, message->data, call->length, call->offset);
    if (call->was_held)
        return RING_DONE;
    ssize_t got = absorber_read_uncached(file->absorber, message->data, call->length, call->offset);
    call->length = MAX(got, 0);
    return got < 0 ? RING_DECLINED : RING_DONE;
}

/*
 * The kernel holds the inode's lock for an FSYNC, and not for an ioctl. The library has had the
 * stores to mappings written back, but before Linux 6.16 that does not wait until we have them.
 */
static enum ring_answer sync_file(struct overlay *overlay, struct open_file *file,
                                  const struct ring_call *call)
{
    if (file->node->mappable_opens > 0 && !has_grant(file, call) && !linux_is_at_least("6.16"))
        return RING_DECLINED;
    uint64_t started_us = now_us();
    if (!absorber_try_sync(file->absorber, call->data_only, &file->errors_seen))
        return RING_DECLINED;
    latency_record(&overlay->config.stats->fsync_latency, now_us() - started_us);
    return RING_DONE;
}

void ring_calls_serve(fuse_req_t request, struct open_file *file, unsigned command,
                      const void *input, size_t size)
{
    struct message message;
    struct ring_call *call = &message.call;
    *call = (struct ring_call){0};
    if (size >= sizeof *call && size <= sizeof message)
        memcpy(call, input, sizeof *call);
    if (call->magic != RING_CALL_MAGIC || call->device != overlay_device(overlay_of(request)) ||
        command != RING_IOCTL(_IOC_NR(command), size - sizeof *call)) {
        reply_result(request, -ENOTTY);
        return;
    }

    size_t data_bytes = 0;
    call->magic = RING_ANSWER_MAGIC;
    switch (_IOC_NR(command)) {
    case RING_CALL_GRANT:
        call->answer = grants_ask(request, file, call);
        break;
    case RING_CALL_REVOKE:
        call->answer = give_up(file, call);
        break;
    case RING_CALL_READ:
        call->answer = read_bytes(file, &message, size - sizeof *call);
        data_bytes = call->answer == RING_DONE ? call->length : 0;
        break;
    case RING_CALL_SYNC:
        call->answer = sync_file(overlay_of(request), file, call);
        break;
    case RING_CALL_GREET:
    default:
        call->answer = RING_DECLINED;
    }
    fuse_reply_ioctl(request, 0, &message, sizeof *call + data_bytes);
}
