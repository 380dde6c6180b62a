#include "agent/control/server.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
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

void job_clear(struct job *job)
{
    close_fd(&job->fd);
    g_free(g_steal_pointer(&job->extents));
    g_free(g_steal_pointer(&job->line));
}

/* Takes over the caller's connection. */
static void dispatch(struct server *server, struct caller *caller)
{
    struct job job = {.fd = take_fd(&caller->fd), .line = g_strndup(caller->line, caller->length)};
    struct error error;
    if (request_parse(caller->line, caller->length, &job.request, &job.limit_us, &job.extents,
                      &error) < 0) {
        reply_send_error(job.fd, &error);
        job_clear(&job);
        return;
    }
    log_debug("control: request %.*s", (int)caller->length - 1, caller->line);
    json_object *result = server->answer(job.request, server->context);
    if (result)
        reply_send(job.fd, result);
    else if (write(server->jobs[1], &job, sizeof job) == sizeof job)
        return;
    else
        refuse(job.fd, "too many requests are waiting");
    job_clear(&job);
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

/* With no place free, the caller that has been silent the longest gives up its own. */
static struct caller *add_caller(struct server *server, int fd)
{
    struct caller *place = &server->callers[0];
    for (size_t i = 0; i < CALLERS_MOST && place->fd >= 0; i++)
        if (server->callers[i].fd < 0 || server->callers[i].deadline_us < place->deadline_us)
            place = &server->callers[i];
    close_fd(&place->fd);
    *place = (struct caller){.fd = fd, .deadline_us = now_us() + REQUEST_PATIENCE_US};
    return place;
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
    add_caller(server, take_fd(&fd));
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
    for (struct job job; server_take_job(server, &job); job_clear(&job))
        refuse(job.fd, "the mount has gone");
    close_fd(&server->listen_fd);
    close_fd(&server->stop_fd);
    close_fd(&server->jobs[0]);
    close_fd(&server->jobs[1]);
    g_free(server);
}

/* Returns NULL, with errno set, if it lacks a descriptor. */
static struct server *server_new(int listen_fd, server_answer *answer, void *context)
{
    struct server *made = g_new(struct server, 1);
    *made = (struct server){
        .listen_fd = listen_fd,
        .stop_fd = eventfd(0, EFD_CLOEXEC),
        .jobs = {-1, -1},
        .answer = answer,
        .context = context,
    };
    for (size_t i = 0; i < CALLERS_MOST; i++)
        made->callers[i].fd = -1;
    if (listen_fd >= 0 && made->stop_fd >= 0 && pipe2(made->jobs, O_CLOEXEC | O_NONBLOCK) == 0)
        return made;
    int cause = errno;
    server_free(made);
    errno = cause;
    return NULL;
}

static int start_thread(struct server *made, struct server **server, struct error *error)
{
    if (made && (errno = pthread_create(&made->thread, NULL, serve, made)) == 0) {
        *server = made;
        return 0;
    }
    int result = fail_errno(error, "cannot serve the control socket in %s", run_directory());
    if (made)
        server_free(made);
    return result;
}

int server_start(const struct slot *slot, server_answer *answer, void *context,
                 struct server **server, struct error *error)
{
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct sockaddr_un address = slot_address(slot);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof address) < 0 ||
        chmod(address.sun_path, 0600) < 0 || listen(fd, BACKLOG) < 0)
        return fail_errno(error, "cannot make the control socket in %s", run_directory());
    return start_thread(server_new(take_fd(&fd), answer, context), server, error);
}

static void stop_thread(struct server *server)
{
    eventfd_write(server->stop_fd, 1);
    pthread_join(server->thread, NULL);
}

void server_stop(struct server *server)
{
    if (!server)
        return;
    stop_thread(server);
    server_free(server);
}

void server_offer(const struct server *server, struct parcel *offer)
{
    parcel_put_fd(offer, "control.socket", server->listen_fd);
}

struct caller_row {
    int32_t fd;
    uint32_t line; /* as much of it as has come */
};

static void add_row(GArray *rows, struct parcel *parcel, int fd, const char *line, size_t length)
{
    struct caller_row row = {parcel_add_fd(parcel, fd), parcel_add_bytes(parcel, line, length)};
    g_array_append_val(rows, row);
}

void server_hand_over(struct server *server, struct parcel *commit)
{
    stop_thread(server);
    g_autoptr(GArray) rows = g_array_new(false, false, sizeof(struct caller_row));
    for (struct job job; server_take_job(server, &job); job_clear(&job))
        add_row(rows, commit, take_fd(&job.fd), job.line, strlen(job.line));
    for (const struct caller *caller = server->callers; caller < server->callers + CALLERS_MOST;
         caller++)
        if (caller->fd >= 0)
            add_row(rows, commit, caller->fd, caller->line, caller->length);
    parcel_put_table(commit, "control.callers", rows);
}

int server_inherit(struct parcel *offer, struct parcel *commit, server_answer *answer,
                   void *context, struct server **server, struct error *error)
{
    struct server *made = server_new(parcel_take_fd(offer, "control.socket"), answer, context);
    g_autoptr(GArray) rows = parcel_table(commit, "control.callers", sizeof(struct caller_row));
    for (unsigned i = 0; made && i < rows->len; i++) {
        const struct caller_row *row = &g_array_index(rows, struct caller_row, i);
        struct caller *caller = add_caller(made, parcel_take_fd_at(commit, row->fd));
        size_t length;
        const void *line = parcel_bytes_at(commit, row->line, &length);
        caller->length = MIN(length, sizeof caller->line);
        memcpy(caller->line, line, caller->length);
        if (request_has_ended(caller->line, caller->length))
            dispatch(made, caller);
    }
    return start_thread(made, server, error);
}

int server_job_fd(const struct server *server)
{
    return server->jobs[0];
}

bool server_take_job(struct server *server, struct job *job)
{
    return read(server->jobs[0], job, sizeof *job) == sizeof *job;
}
