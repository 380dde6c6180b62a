/* Runs commands that block, one at a time and in order, off the event loop's thread. */
#pragma once

#include <semaphore.h>
#include <stdatomic.h>

#include "agent/transport/transport.h"

/* Returns 0 or a negative errno. */
typedef int control_procedure(void *context, struct command *command);

struct control_thread {
    control_procedure *procedure;
    void *context;
    int wake_fd; /* an eventfd; the procedure too may write it, to make the loop turn */

    GQueue waiting;
    struct command *running;
    sem_t started;
    int code;
    _Atomic bool finished; /* until then, the command and the context are the thread's */
};

/* The thread lasts as long as the process, so that a reconnect needs nothing that may be short. */
int control_thread_init(struct control_thread *control, control_procedure *procedure, void *context,
                        struct error *error);

void control_thread_start(struct control_thread *control, struct command *command);

struct pollfd control_thread_prepare_wait(const struct control_thread *control);

/*
 * Call it when that descriptor is readable. If it returns a command, no procedure runs until
 * control_thread_go_on(), and the context is the caller's to look at.
 */
struct command *control_thread_collect(struct control_thread *control, int *code);
void control_thread_go_on(struct control_thread *control);
