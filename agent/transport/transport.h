/*
 * The way to a target. The volume starts commands here and collects them when they have ended, in
 * any order. No call waits, except the last three. All are for one thread, except
 * announce_end().
 *
 * A transport never reconnects or repeats a command by itself: the volume's health decides that.
 */
#pragma once

#include <glib.h>
#include <poll.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/uio.h>

#include "agent/handover/parcel.h"
#include "agent/transport/path.h"
#include "common/error.h"
#include "common/wire.h"

enum command_kind {
    /* A reconnect, step by step. After the first, the volume may read to see whose data is there.
     */
    COMMAND_CONNECT, /* log in by `route`, and find the same LUN as before; changes nothing */
    COMMAND_RESERVE, /* make it ours alone, and wait out the writes of older connections */
    COMMAND_FENCE,   /* the same for their batches; `data` is a struct mailbox_search */

    COMMAND_RECHECK, /* after news of a change: is it still the same LUN, and still ours? */
    COMMAND_POLL,    /* the quick form of that; unless the answer is yes, the connection ends */

    /* In whole write units, unless the LUN writes any bytes. */
    COMMAND_READ,
    COMMAND_WRITE,
    COMMAND_DISCARD, /* leaves zeros, which are durable after a flush */
    COMMAND_FLUSH,   /* covers the writes and discards that ended before it started */
    COMMAND_RESIZE,  /* takes up the size that the LUN has now */

    COMMAND_FIND_MAILBOX,   /* `data` is a struct mailbox_search */
    COMMAND_MESSAGE,        /* to the mailbox last found: a batch, an OPEN or a PROOF */
    COMMAND_MAILBOX_STATUS, /* `data` is a struct wire_status */
};

enum command_result {
    RESULT_DONE,
    RESULT_PARTLY_DONE, /* a long one, which goes on from `done` when it is started again */
    RESULT_BUSY,        /* not carried out; it may be started again */
    RESULT_ABORTED,     /* the same, for a read that the target gave up on */
    RESULT_FAILED,      /* maybe carried out in part */
    RESULT_LOST,   /* the connection has ended; it may yet be carried out, until the next fence */
    RESULT_OUSTED, /* of COMMAND_CONNECT: another host has had the LUN since */
};

struct route {
    unsigned path;
    bool needs_reservation; /* fail unless it still shows ours, whoever else has the LUN there */
};

/* It stays in place, with its data, until it has ended. */
struct command {
    enum command_kind kind;
    uint64_t offset, length;
    void *data;
    /* In place of `data`, for a write of at most `max_write` bytes. */
    struct iovec *vectors;
    int vector_count;
    struct route route;

    uint64_t done; /* bytes so far */
    enum command_result result;
    struct error problem; /* unless it is done */
};

/* What the LUN can do. It changes only as COMMAND_CONNECT or COMMAND_RESIZE ends. */
struct capabilities {
    uint64_t size;
    uint32_t write_unit; /* divides 4096 */
    uint32_t max_write;  /* a longer command takes several round trips */
    bool discards;
    bool writes_are_durable; /* when they end, so that they need no flush */
    bool writes_any_bytes;   /* so that it needs no mailbox */
};

enum mailbox_presence {
    MAILBOX_NOT_SOUGHT, /* by a fence that had nothing to shut out */
    MAILBOX_NOT_FOUND,
    MAILBOX_UNUSABLE, /* there should be one */
    MAILBOX_FOUND,    /* it may be ours; only a fresh write can prove that */
};

/* A mailbox takes writes smaller than the write unit, and only a mailbox checks hashes. */
struct mailbox_finding {
    enum mailbox_presence presence;
    struct error reason; /* why there is none */
    char name[32];       /* for the operator */
    struct wire_status status;
    uint32_t message_unit, max_message; /* messages are padded to a multiple of the first */
};

#define MAILBOX_MAX_REJECTED 16

/* Each is the instance of a bass-target, or 0. */
struct mailbox_history {
    uint64_t opened; /* it may have a batch of ours, so it gets a new epoch wherever it is met */
    uint64_t rejected[MAILBOX_MAX_REJECTED];
};

struct mailbox_search {
    struct mailbox_history history;
    struct mailbox_finding finding;
};

/* What the target has said, or done, beside answering commands. */
struct transport_news {
    const char *loss;      /* why there is no connection, for as long as there is none */
    const char *ousting;   /* why there will never be one again, or NULL */
    uint64_t offered_size; /* what COMMAND_RESIZE would find; 0 if that is not known */
    uint64_t heard_us;     /* when the connection last showed a sign of life */
    bool changed;          /* a LUN came or went, so that ours may be another now */
    bool low_on_space;     /* its thin pool has passed the threshold */
};

#define TRANSPORT_POLL_FDS 3

struct transport {
    const struct transport_operations *operations;
    struct capabilities capabilities;
    unsigned path_count, first_path; /* the first connection is by that one */
    const char *advice;              /* for an operator whose target does not answer */
};

struct transport_operations {
    void (*start)(struct transport *transport, struct command *command);

    /* Sends what it can, and says what to wait for, and until when at most. */
    void (*prepare_wait)(struct transport *transport, struct pollfd watched[TRANSPORT_POLL_FDS],
                         uint64_t *deadline_us);

    /* The news covers all that came before any command that next_ended() then returns. */
    struct transport_news (*service)(struct transport *transport,
                                     const struct pollfd watched[TRANSPORT_POLL_FDS]);
    struct command *(*next_ended)(struct transport *transport);

    /*
     * Only with several paths. Checks go on beside all commands, with or without a connection, one
     * at a time for each path. The transport remembers for later mounts which are `is_foreign`.
     */
    void (*check_path)(struct transport *transport, unsigned path, bool is_foreign);
    bool (*next_finding)(struct transport *transport, struct path_finding *finding);

    /* All commands then end as lost, and so do new ones until COMMAND_CONNECT. */
    void (*disconnect)(struct transport *transport, const char *reason);

    /* Tells a would-be successor on this host that waiting is worth it. */
    void (*announce_end)(const struct transport *transport);

    /* Gives up the LUN. Everything is durable, and no command but COMMAND_MAILBOX_STATUS is in
     * flight. */
    void (*release)(struct transport *transport);

    /* For transport_inherit(), under the same conditions. It may cost the connection. */
    int (*save)(struct transport *transport, struct parcel *state, struct error *error);

    /* The last call, once the new transport has the LUN. May be NULL. */
    void (*retire)(struct transport *transport);
};
