/*
 * Tells a flush that only orders writes from one that somebody takes for durability.
 *
 * A journal commits with one PREFLUSH|FUA write, which the block layer turns into a flush, the
 * write and a second flush. One flush serves every request that waits for one, so it only orders if
 * each of them still has its write and its second flush ahead.
 */
#include "bpf/flush_types.bpf.h"
#include "bpf/kernel.bpf.h"

/* A loop device has 128 requests. A longer list gets a real flush. */
#define MAX_WAITERS 256

/* Of the flush in flight. The volume takes it, and leaves zero. */
__u32 only_orders;

struct waiter_walk {
    __u64 head, link;
    bool all_only_order;
};

static __always_inline struct request *waiter_at(__u64 link)
{
    struct request___6_1 *old = NULL;
    if (bpf_core_field_exists(old->flush.list))
        return (struct request *)(link - bpf_core_field_offset(old->flush.list));
    return (struct request *)(link - bpf_core_field_offset(struct request, queuelist));
}

static long check_waiter(__u32 step, struct waiter_walk *walk)
{
    /* It has a bit for each of the three steps that is done, or was never needed. */
    if (READ(waiter_at(walk->link), flush.seq) != 0)
        return LOOP_DONE;
    walk->link = read_word(walk->link);
    walk->all_only_order = walk->link == walk->head;
    return walk->all_only_order ? LOOP_DONE : LOOP_ON;
}

/* Requests join the other of the two lists, so this one stays as it is until the flush ends. */
static __always_inline bool waiters_only_order(struct blk_flush_queue *flushes)
{
    __u64 running = BPF_CORE_READ_BITFIELD_PROBED(flushes, flush_running_idx);
    struct waiter_walk walk = {
        .head = (__u64)flushes + bpf_core_field_offset(struct blk_flush_queue, flush_queue) +
                running * bpf_core_type_size(struct list_head),
    };
    walk.link = read_word(walk.head);
    if (walk.link != walk.head)
        bpf_loop(MAX_WAITERS, check_waiter, &walk, 0);
    return walk.all_only_order;
}

SEC("tp_btf/block_rq_issue")
int BPF_PROG(request_issued, struct request *request)
{
    if (!request || (request->cmd_flags & REQ_OP_MASK) != REQ_OP_FLUSH ||
        request->q->disk->part0->bd_dev != watched_device)
        return 0;
    /* Each hardware queue has one flush in flight. With several, a verdict could meet another. */
    only_orders =
        request->q->nr_hw_queues == 1 && waiters_only_order(READ(READ(request, mq_hctx), fq));
    return 0;
}
