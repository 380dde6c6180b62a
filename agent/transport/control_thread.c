#include "agent/transport/control_thread.h"

#include <errno.h>
#include <pthread.h>
#include <sys/eventfd.h>

static void *run(void *context)
{
    struct control_thread *control = context;
    for (;;) {
        if (sem_wait(&control->started) < 0)
            continue;
        control->code = control->procedure(control->context, control->running);
        control->finished = true;
        eventfd_write(control->wake_fd, 1);
    }
    return NULL;
}

int control_thread_init(struct control_thread *control, control_procedure *procedure, void *context,
                        struct error *error)
{
    *control = (struct control_thread){
        .procedure = procedure,
        .context = context,
        .wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
    };
    if (control->wake_fd < 0)
        return fail_errno(error, "cannot create an eventfd");
    sem_init(&control->started, false, 0);
    pthread_t thread;
    errno = pthread_create(&thread, NULL, run, control);
    return errno ? fail_errno(error, "cannot start a thread") : -pthread_detach(thread);
}

void control_thread_go_on(struct control_thread *control)
{
    if (control->running || !control->waiting.head)
        return;
    control->running = g_queue_pop_head(&control->waiting);
    control->finished = false;
    sem_post(&control->started);
}

void control_thread_start(struct control_thread *control, struct command *command)
{
    g_queue_push_tail(&control->waiting, command);
    control_thread_go_on(control);
}

struct pollfd control_thread_prepare_wait(const struct control_thread *control)
{
    return (struct pollfd){control->running ? control->wake_fd : -1, POLLIN, 0};
}

struct command *control_thread_collect(struct control_thread *control, int *code)
{
    eventfd_t count;
    eventfd_read(control->wake_fd, &count);
    if (!control->running || !control->finished)
        return NULL;
    *code = control->code;
    return g_steal_pointer(&control->running);
}
