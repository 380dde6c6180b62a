/* The control socket. It has a thread of its own, so that it answers when all else waits. */
#pragma once

#include "agent/control/protocol.h"
#include "agent/control/registry.h"

struct server;

/* Runs on the server's thread, and must wait for nothing. NULL leaves the request for later. */
typedef json_object *server_answer(enum request request, void *context);

/* A request that was left for later. Whoever takes it replies, and clears it. */
struct job {
    enum request request;
    uint64_t limit_us;               /* of a freeze */
    struct request_extents *extents; /* of a keep or a drop */
    char *line;                      /* as it came */
    int fd;
};

/* Closes and frees what it has. */
void job_clear(struct job *job);

int server_start(const struct slot *slot, server_answer *answer, void *context,
                 struct server **server, struct error *error);
void server_stop(struct server *server);

/*
 * For a restart. The new process gets the socket with the offer, and at last the callers that have
 * no answer yet. After server_hand_over(), exit.
 */
void server_offer(const struct server *server, struct parcel *offer);
void server_hand_over(struct server *server, struct parcel *commit);
int server_inherit(struct parcel *offer, struct parcel *commit, server_answer *answer,
                   void *context, struct server **server, struct error *error);

/* Polls as readable while a job waits. */
int server_job_fd(const struct server *server);
bool server_take_job(struct server *server, struct job *job);
