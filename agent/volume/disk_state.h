/* The inside of a disk, shared by the files that each run one part of it. */
#pragma once

#include <pthread.h>

#include "agent/transport/iscsi/reservation.h"
#include "agent/volume/disk.h"
#include "agent/volume/link.h"
#include "agent/volume/trim.h"
#include "common/packing.h"

/* A request that could not be answered at once. */
struct request {
    GList link;
    enum request_kind kind;
    void *cookie; /* NULL once answered */
    uint64_t arrived_us;
    uint64_t offset, length;
    uint64_t sequence; /* flushes and discards: what must be durable first */
    uint64_t memory;   /* writes: what it added to the queue */
    bool started;      /* a command or an errand is working on it */
};

/* An order in flight. It is sent again by itself while the target is busy. */
struct command {
    struct order order; /* first, so that an ended order leads here */
    void (*end)(struct disk *disk, struct command *command);
    unsigned aborts;
    uint64_t retry_us;
    GList retry_link;
};

/* Work that needs the link to itself and waits on it, and so runs on a thread of its own. */
enum errand_kind {
    ERRAND_NONE,
    ERRAND_CONNECT,
    ERRAND_RECHECK,
    ERRAND_DIAGNOSE,
    ERRAND_SEARCH,
    ERRAND_PROVE,
    ERRAND_DISCARD,
    ERRAND_GROW,
};

/* While one runs, its thread owns this and the link, and the loop touches neither. */
struct errand {
    enum errand_kind kind;
    struct link *link;
    int done_fd;
    uint64_t offset, length;
    uint8_t data[VOLUME_BLOCK];
    int result;
    struct error error;
};

/* How far a run of requests has gone on from one to the next. */
struct streak {
    uint64_t end, length;
};

struct batch {
    struct command command;
    bool in_flight;
    bool has_hints;
    GPtrArray *pieces;
    uint8_t message[WIRE_MAX_MESSAGE];
};

struct poll {
    struct command command;
    bool in_flight;
    bool holds_flush; /* a batch's, which counts only once we know that the mailbox answered it */
    uint64_t sent_us;
    struct reservation_reply reply;
};

struct disk {
    struct disk_config config;
    struct stats *stats;
    struct link link;
    struct lun lun; /* the loop's copy */
    uint64_t memory_limit;
    bool ending;

    struct queue queue;
    struct known known;
    struct witnesses witnesses;
    struct hints *hints;
    uint64_t hints_start_offset;
    struct streak read_streak, write_streak;

    /* Requests, each list in order of arrival. Chores are discards and grows. */
    GQueue reads, writes, flushes, chores;
    uint64_t waiting_write_memory;

    unsigned commands; /* in flight, or waiting in `retries` */
    GQueue retries;
    bool recheck_due; /* LUNs have changed: commands wait in `retries` until ours is checked */
    unsigned reads_in_flight, sector_commands;
    uint64_t sector_bytes;
    uint64_t last_read_us;

    struct packer *packer;
    struct copy_search copy_search;
    struct batch batch;
    uint64_t batch_due_us;
    unsigned refused_pieces;           /* still to be sent again, before anything else */
    unsigned hint_pause, hint_backoff; /* in batches */

    struct command flush_command; /* for when there is no mailbox */
    uint64_t flush_sequence;      /* what the flush in flight covers; 0 if there is none */
    uint64_t flush_due_us;
    uint64_t progress_us; /* when something last became durable */

    struct poll poll;
    struct errand errand;
    pthread_t errand_thread;
    bool errand_running, errand_has_thread;
    bool batch_failed, write_failed; /* found out; to be dealt with once all commands have ended */
    struct error trouble;
    unsigned failures; /* replays since something last became durable */
    unsigned proof_tries;
    uint64_t writes_resume_us, connect_due_us, errand_ended_us;
    uint64_t down_since_us; /* 0 while the link is up */
    bool fenced, timed_out;
    bool writers_failed; /* since something last became durable; their data is still queued */
};

static inline uint64_t streak_extend(struct streak *streak, uint64_t offset, uint64_t length)
{
    streak->length = (offset == streak->end ? streak->length : 0) + length;
    streak->end = offset + length;
    return streak->length;
}

static inline void wake_by(uint64_t *deadline_us, uint64_t due_us)
{
    *deadline_us = MIN(*deadline_us, due_us);
}

/* requests.c */
struct request *request_add(GQueue *list, enum request_kind kind, void *cookie);
void request_answer(struct disk *disk, struct request *request, int result, const void *data);
void request_finish(struct disk *disk, GQueue *list, struct request *request, int result);
int requests_refusal(const struct disk *disk, enum request_kind kind);
void requests_fail_writers(struct disk *disk);
void requests_expire(struct disk *disk, uint64_t now, uint64_t *deadline_us);

/* commands.c */
void command_start(struct disk *disk, struct command *command);
void commands_retry(struct disk *disk, uint64_t now, uint64_t *deadline_us);
void commands_collect(struct disk *disk);

/* reads.c */
void reads_send(struct disk *disk, uint64_t now);
bool reads_let_pass(struct disk *disk, struct piece *piece);

/* writes.c */
void writes_wake(struct disk *disk);

/* sectors.c */
void sectors_send(struct disk *disk, uint64_t now);

/* batches.c */
void batches_send(struct disk *disk, uint64_t now, uint64_t *deadline_us);
void batches_resend_refused(struct disk *disk);

/* flushes.c */
bool flush_is_wanted(const struct disk *disk, uint64_t now);
bool flush_begin(struct disk *disk, uint64_t now);
void flush_end(struct disk *disk, bool succeeded);
void flush_send_to_data_lun(struct disk *disk, uint64_t now);
void flush_schedule(struct disk *disk, uint64_t from_us);

/* polls.c */
void poll_before_batch(struct disk *disk, uint64_t now);
void poll_when_due(struct disk *disk, uint64_t now, uint64_t *deadline_us);

/* recovery.c */
bool recovery_is_failing(const struct disk *disk);
void recovery_note_failure(struct disk *disk, const struct order *order);
bool recovery_step(struct disk *disk, uint64_t now, uint64_t *deadline_us);
void recovery_finish_errand(struct disk *disk);

/* errand.c */
void errand_start(struct disk *disk, enum errand_kind kind);
void errand_join(struct disk *disk);
