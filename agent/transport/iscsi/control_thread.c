#include "agent/transport/iscsi/control_thread.h"

#include <errno.h>
#include <sys/eventfd.h>

int control_thread_init(struct control_thread *control, control_procedure *procedure, void *context,
                        struct error *error)
{
    *control = (struct control_thread){
        .procedure = procedure,
        .context = context,
        .wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
    };
    return control->wake_fd < 0 ? fail_errno(error, "cannot create an eventfd") : 0;
}

static void finish(struct control_thread *control, int code)
{
    control->code = code;
    control->finished = true;
    eventfd_write(control->wake_fd, 1);
}

static void *run(void *context)
{
    struct control_thread *control = context;
    finish(control, control->procedure(control->context, control->running));
    return NULL;
}

void control_thread_go_on(struct control_thread *control)
{
    if (control->running || !control->waiting.head)
        return;
    control->running = g_queue_pop_head(&control->waiting);
    control->finished = false;
    errno = pthread_create(&control->thread, NULL, run, control);
    control->has_thread = errno == 0;
    if (!control->has_thread)
        finish(control, fail_errno(&control->running->problem, "cannot start a thread"));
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
    if (control->has_thread)
        pthread_join(control->thread, NULL);
    *code = control->code;
    return g_steal_pointer(&control->running);
}
