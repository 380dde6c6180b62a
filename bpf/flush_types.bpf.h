/* The block layer's types that flushes.bpf.c reads, in the manner of kernel_types.bpf.h. */
#pragma once

#include "bpf/kernel_types.bpf.h"

#define REQ_OP_FLUSH 2

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct list_head {
    struct list_head *next;
};

struct gendisk {
    struct block_device *part0;
};

struct request_queue {
    struct gendisk *disk;
    unsigned int nr_hw_queues;
};

struct blk_flush_queue {
    unsigned int flush_running_idx : 1;
    struct list_head flush_queue[2];
};

struct blk_mq_hw_ctx {
    struct blk_flush_queue *fq;
};

struct request {
    struct request_queue *q;
    struct blk_mq_hw_ctx *mq_hctx;
    unsigned int cmd_flags;
    struct list_head queuelist;
    struct {
        unsigned int seq;
    } flush;
};

struct request___6_1 {
    struct {
        struct list_head list;
    } flush;
};

#pragma clang attribute pop
