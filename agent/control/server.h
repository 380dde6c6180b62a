/* The control socket. It has a thread of its own, so that it answers when all else waits. */
#pragma once

#include "agent/control/protocol.h"
#include "agent/control/registry.h"

struct server;

/* Runs on the server's thread, and must wait for nothing. NULL leaves the request for later. */
typedef json_object *server_answer(enum request request, void *context);

/* A request that was left for later. Whoever takes it replies, closes and frees. */
struct job {
    enum request request;
    uint64_t limit_us;               /* of a freeze */
    struct request_extents *extents; /* of a keep or a drop */
    int fd;
};

int server_start(const struct slot *slot, server_answer *answer, void *context,
                 struct server **server, struct error *error);
void server_stop(struct server *server);

/* Polls as readable while a job waits. */
int server_job_fd(const struct server *server);
bool server_take_job(struct server *server, struct job *job);
