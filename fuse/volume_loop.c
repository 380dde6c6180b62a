#include "fuse/volume_loop.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* A client that dies unmounts the file system as it goes, and that is worth serving, briefly. */
#define ORPHAN_GRACE_US (2 * US_PER_SECOND)
#define LAST_FLUSH_US (3 * US_PER_SECOND)
#define LAST_RESORT_SECONDS 9

/* Enough to fill a batch or a command from a burst; few enough not to keep the socket waiting. */
#define REQUESTS_PER_TURN 16

int volume_loop_init(struct volume_loop *loop, const struct volume_config *config,
                     struct error *error)
{
    *loop = (struct volume_loop){
        .config = *config,
        .orphaned_fd = eventfd(0, EFD_CLOEXEC),
        .end_us = UINT64_MAX,
    };
    return loop->orphaned_fd < 0 ? fail_errno(error, "cannot make an eventfd") : 0;
}

static void announce_end(const struct volume_loop *loop)
{
    const struct transport *transport = loop->config.transport;
    transport->operations->announce_end(transport);
}

static void *watch_client(void *context)
{
    struct volume_loop *loop = context;
    pthread_mutex_lock(&loop->config.channel->client_alive);
    announce_end(loop);
    alarm(LAST_RESORT_SECONDS);
    eventfd_write(loop->orphaned_fd, 1);
    return NULL;
}

static int start_watching(struct volume_loop *loop, struct error *error)
{
    pthread_t thread;
    loop->watching = true;
    errno = pthread_create(&thread, NULL, watch_client, loop);
    return errno ? fail_errno(error, "cannot start a thread") : -pthread_detach(thread);
}

static void serve_requests(struct volume_loop *loop)
{
    for (int i = 0; i < REQUESTS_PER_TURN && volume_takes_requests(loop->files.volume); i++) {
        int served = connection_serve_one(loop->session, &loop->buffer);
        if (served < 0)
            fuse_session_exit(loop->session);
        if (served <= 0)
            return;
        connection_note_init(&loop->buffer, &loop->init);
    }
}

bool volume_loop_turn(struct volume_loop *loop, int other_fd,
                      bool (*is_done)(const struct volume_loop *loop))
{
    struct volume *volume = loop->files.volume;
    uint64_t now = now_us(), deadline_us = MIN(loop->end_us, now + US_PER_SECOND);
    stats_set(&loop->config.stats->volume_alive_us, now);

    struct pollfd watched[TRANSPORT_POLL_FDS + 4];
    struct pollfd *requests = &watched[TRANSPORT_POLL_FDS], *orphaned = requests + 1;
    struct pollfd *cache = requests + 2, *other = requests + 3;
    volume_prepare_wait(volume, watched, now, &deadline_us);
    bool listens = !loop->intake_is_closed && volume_takes_requests(volume) &&
                   !fuse_session_exited(loop->session);
    *requests = (struct pollfd){listens ? fuse_session_fd(loop->session) : -1, POLLIN, 0};
    *orphaned = (struct pollfd){loop->end_us == UINT64_MAX ? loop->orphaned_fd : -1, POLLIN, 0};
    *cache = (struct pollfd){cache_file_poll_fd(loop->cache_file), POLLIN, 0};
    *other = (struct pollfd){other_fd, POLLIN, 0};
    poll_until(watched, G_N_ELEMENTS(watched), is_done(loop) ? 0 : deadline_us);

    volume_service(volume, watched, now_us());
    if (cache->revents)
        cache_file_collect(loop->cache_file);
    if (requests->revents)
        serve_requests(loop);
    if (orphaned->revents)
        loop->end_us = now_us() + ORPHAN_GRACE_US;
    return other->revents;
}

static bool has_ended(const struct volume_loop *loop)
{
    return volume_has_ended(loop->files.volume);
}

bool volume_loop_is_ending(const struct volume_loop *loop)
{
    return loop->end_us != UINT64_MAX;
}

int volume_loop_run(struct volume_loop *loop, int other_fd, struct error *error)
{
    for (bool is_called = false; !has_ended(loop);) {
        if (is_called)
            return 1;
        if (loop->files.client_arrived && !loop->watching && start_watching(loop, error) < 0)
            return -EAGAIN;
        is_called = volume_loop_turn(loop, other_fd, has_ended);

        bool due = now_us() >= loop->end_us;
        if (loop->ending && due)
            break;
        if (!loop->ending &&
            (due || loop->files.stop_asked || fuse_session_exited(loop->session))) {
            loop->ending = true;
            loop->end_us = now_us() + LAST_FLUSH_US;
            announce_end(loop);
            volume_end(loop->files.volume);
        }
    }
    return 0;
}
