#include "agent/control/server.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/log.h"
#include "common/util.h"

#define CALLERS_MOST 32
#define BACKLOG 128
#define REQUEST_PATIENCE_US (10 * US_PER_SECOND)
#define REPLY_PATIENCE_SECONDS 1

/* A connection whose request has not fully arrived. */
struct caller {
    int fd;
    uint64_t deadline_us;
    size_t length;
    char line[REQUEST_SIZE];
};

struct server {
    int listen_fd, stop_fd;
    int jobs[2]; /* a pipe of struct job */
    server_answer *answer;
    void *context;
    pthread_t thread;
    struct caller callers[CALLERS_MOST]; /* the thread's own */
};

static void refuse(int fd, const char *why)
{
    struct error error;
    error_set(&error, "%s", why);
    reply_send_error(fd, &error);
}

static void dispatch(struct server *server, struct caller *caller)
{
    struct job job = {.fd = caller->fd};
    struct error error;
    if (request_parse(caller->line, caller->length, &job.request, &job.limit_us, &job.extents,
                      &error) < 0) {
        reply_send_error(job.fd, &error);
        return;
    }
    log_debug("control: request %.*s", (int)caller->length - 1, caller->line);
    json_object *result = server->answer(job.request, server->context);
    if (result)
        reply_send(job.fd, result);
    else if (write(server->jobs[1], &job, sizeof job) == sizeof job)
        caller->fd = -1;
    else
        refuse(job.fd, "too many requests are waiting");
    if (caller->fd >= 0)
        g_free(job.extents);
}

static void read_request(struct server *server, struct caller *caller)
{
    ssize_t count = recv(caller->fd, caller->line + caller->length,
                         sizeof caller->line - caller->length, MSG_DONTWAIT);
    if (count > 0) {
        caller->length += (size_t)count;
        if (!request_has_ended(caller->line, caller->length))
            return;
        dispatch(server, caller);
    }
    close_fd(&caller->fd);
}

static void accept_caller(struct server *server)
{
    AUTO_CLOSE int fd = accept4(server->listen_fd, NULL, NULL, SOCK_CLOEXEC);
    if (fd < 0) {
        g_usleep(10 * US_PER_MS); /* out of descriptors, most likely: do not spin */
        return;
    }
    struct timeval patience = {.tv_sec = REPLY_PATIENCE_SECONDS};
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    struct ucred peer;
    socklen_t size = sizeof peer;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0 || peer.uid != 0) {
        refuse(fd, "only root may control a mount");
        return;
    }

    /* With no place free, the caller that has been silent the longest gives up its own. */
    struct caller *place = &server->callers[0];
    for (size_t i = 0; i < CALLERS_MOST && place->fd >= 0; i++)
        if (server->callers[i].fd < 0 || server->callers[i].deadline_us < place->deadline_us)
            place = &server->callers[i];
    close_fd(&place->fd);
    *place = (struct caller){.fd = take_fd(&fd), .deadline_us = now_us() + REQUEST_PATIENCE_US};
}

static void *serve(void *argument)
{
    enum {
        STOP = CALLERS_MOST,
        LISTEN,
        COUNT
    };
    struct server *server = argument;
    pthread_setname_np(pthread_self(), "bass-control");
    for (;;) {
        struct pollfd watched[COUNT] = {
            [STOP] = {.fd = server->stop_fd, .events = POLLIN},
            [LISTEN] = {.fd = server->listen_fd, .events = POLLIN},
        };
        uint64_t deadline_us = UINT64_MAX;
        for (size_t i = 0; i < CALLERS_MOST; i++) {
            watched[i] = (struct pollfd){.fd = server->callers[i].fd, .events = POLLIN};
            if (watched[i].fd >= 0)
                deadline_us = MIN(deadline_us, server->callers[i].deadline_us);
        }
        poll_until(watched, COUNT, deadline_us);
        if (watched[STOP].revents)
            return NULL;
        for (size_t i = 0; i < CALLERS_MOST; i++) {
            if (watched[i].revents)
                read_request(server, &server->callers[i]);
            else if (now_us() >= server->callers[i].deadline_us)
                close_fd(&server->callers[i].fd);
        }
        if (watched[LISTEN].revents)
            accept_caller(server);
    }
}

static void server_free(struct server *server)
{
    for (size_t i = 0; i < CALLERS_MOST; i++)
        close_fd(&server->callers[i].fd);
    for (struct job job; server_take_job(server, &job); close_fd(&job.fd)) {
        refuse(job.fd, "the mount has gone");
        g_free(job.extents);
    }
    close_fd(&server->listen_fd);
    close_fd(&server->stop_fd);
    close_fd(&server->jobs[0]);
    close_fd(&server->jobs[1]);
    g_free(server);
}

int server_start(const struct slot *slot, server_answer *answer, void *context,
                 struct server **server, struct error *error)
{
    struct server *made = g_new(struct server, 1);
    *made = (struct server){
        .listen_fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0),
        .stop_fd = eventfd(0, EFD_CLOEXEC),
        .jobs = {-1, -1},
        .answer = answer,
        .context = context,
    };
    for (size_t i = 0; i < CALLERS_MOST; i++)
        made->callers[i].fd = -1;

    struct sockaddr_un address = slot_address(slot);
    if (made->listen_fd < 0 || made->stop_fd < 0 || pipe2(made->jobs, O_CLOEXEC | O_NONBLOCK) < 0 ||
        bind(made->listen_fd, (struct sockaddr *)&address, sizeof address) < 0 ||
        chmod(address.sun_path, 0600) < 0 || listen(made->listen_fd, BACKLOG) < 0 ||
        (errno = pthread_create(&made->thread, NULL, serve, made)) != 0) {
        int result = fail_errno(error, "cannot make the control socket in %s", run_directory());
        server_free(made);
        return result;
    }
    *server = made;
    return 0;
}

void server_stop(struct server *server)
{
    if (!server)
        return;
    eventfd_write(server->stop_fd, 1);
    pthread_join(server->thread, NULL);
    server_free(server);
}

int server_job_fd(const struct server *server)
{
    return server->jobs[0];
}

bool server_take_job(struct server *server, struct job *job)
{
    return read(server->jobs[0], job, sizeof *job) == sizeof *job;
}
