#include "fuse/volume_handover.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/log.h"
#include "fuse/connection.h"

static bool is_settled(const struct volume_loop *loop)
{
    return volume_files_are_idle() && volume_is_settled(loop->files.volume);
}

/* Returns false if the client has given up first. */
static bool settle(struct volume_loop *loop, int pause_fd)
{
    bool is_called_off = false;
    volume_set_hurry(loop->files.volume, true);
    while (!is_called_off && !volume_loop_is_ending(loop) && !is_settled(loop))
        is_called_off = volume_loop_turn(loop, pause_fd, is_settled);
    volume_set_hurry(loop->files.volume, false);
    return !is_called_off && !volume_loop_is_ending(loop);
}

static int send_state(struct volume_loop *loop, int new_fd, struct error *error)
{
    g_autoptr(Parcel) state = parcel_new("state");
    parcel_put_fd(state, "fuse", fuse_session_fd(loop->session));
    parcel_put_rows(state, "init", &loop->init, 1, sizeof loop->init);
    volume_save(loop->files.volume, state);
    struct transport *transport = loop->config.transport;
    return transport->operations->save(transport, state, error)
               ?: parcel_send(new_fd, state, 0, error);
}

/* The loop stands still meanwhile, so that nothing is sent to the target. */
static bool is_told_to_retire(struct volume_loop *loop, int pause_fd)
{
    struct pollfd watched[] = {{pause_fd, POLLIN, 0}, {loop->orphaned_fd, POLLIN, 0}};
    do
        stats_set(&loop->config.stats->volume_alive_us, now_us());
    while (poll_until(watched, G_N_ELEMENTS(watched), now_us() + US_PER_SECOND) <= 0);
    return parcel_receive(pause_fd, "retire", 0, NULL, &(struct error){0}) == 0;
}

/* The locks and the reservation are the new volume's now, so nothing is released. */
static _Noreturn void retire(struct transport *transport, int pause_fd)
{
    /* Until the client has heard that, it would take our exit for a crash. */
    parcel_say(pause_fd, "retired");
    parcel_receive(pause_fd, NULL, UINT64_MAX, NULL, &(struct error){0});
    if (transport->operations->retire)
        transport->operations->retire(transport);
    _exit(EXIT_SUCCESS);
}

static void pause_for(struct volume_loop *loop, int pause_fd, int new_fd)
{
    struct error error;
    if (!settle(loop, pause_fd))
        return;
    if (send_state(loop, new_fd, &error) < 0) {
        parcel_refuse(pause_fd, &error);
        return;
    }
    parcel_say(pause_fd, "paused");
    log_debug("volume: paused for a restart");
    if (is_told_to_retire(loop, pause_fd) && parcel_say(new_fd, "go"))
        retire(loop->config.transport, pause_fd);
    parcel_refuse(pause_fd, &(struct error){"the new volume process has ended"});

    /* Otherwise the session is kept: after a change of secrets, there may not be another. */
    if (parcel_receive(new_fd, "logged in", 0, NULL, &error) == 0)
        volume_reconnect(loop->files.volume, "a restart was called off");
}

bool volume_hand_over(struct volume_loop *loop, int link_fd)
{
    g_autoptr(Parcel) request = NULL;
    int result = parcel_receive(link_fd, "pause", 0, &request, &(struct error){0});
    if (result < 0)
        return result != -ECONNRESET;
    AUTO_CLOSE int pause_fd = parcel_take_fd(request, "pause");
    AUTO_CLOSE int new_fd = parcel_take_fd(request, "successor");
    loop->intake_is_closed = true;
    pause_for(loop, pause_fd, new_fd);
    loop->intake_is_closed = false;
    return true;
}

/* Our client sends nothing meanwhile, so a link that is readable has been closed. */
static int await_old(int link_fd, int old_fd, const char *subject, struct parcel **parcel,
                     struct error *error)
{
    struct pollfd watched[] = {{old_fd, POLLIN, 0}, {link_fd, POLLIN, 0}};
    while (poll_until(watched, G_N_ELEMENTS(watched), UINT64_MAX) <= 0)
        continue;
    return parcel_receive(old_fd, subject, 0, parcel, error);
}

int volume_await_state(int link_fd, int old_fd, struct parcel **state, struct error *error)
{
    int result = parcel_receive(link_fd, "watch", UINT64_MAX, NULL, error);
    parcel_say(link_fd, "prepared");
    return result ?: await_old(link_fd, old_fd, "state", state, error);
}

static bool has_tried_to_connect(const struct volume_loop *loop)
{
    return volume_check_connection(loop->files.volume, &(struct error){0}) != -EINPROGRESS;
}

int volume_take_over(struct volume_loop *loop, struct parcel *state, int link_fd, int old_fd,
                     struct error *error)
{
    parcel_copy_rows(state, "init", &loop->init, 1, sizeof loop->init);
    volume_restore(loop->files.volume, state, now_us());
    int result = parcel_check(state, error);
    if (result < 0)
        return result;
    struct replayed_init init = connection_replay_of(&loop->init);
    fuse_session_process_buf(loop->session, &(struct fuse_buf){.size = sizeof init, .mem = &init});

    /* Before anything at the target changes. */
    if (!parcel_say(old_fd, "logged in"))
        return fail(error, -ECONNRESET, "the old volume has given up");
    loop->intake_is_closed = true;
    while (!has_tried_to_connect(loop))
        if (volume_loop_turn(loop, old_fd, has_tried_to_connect))
            return fail(error, -ECONNRESET, "the old volume has given up");
    if ((result = volume_check_connection(loop->files.volume, error)) < 0)
        return result;
    delta_features_follow_mailbox(&loop->files.features);
    parcel_say(link_fd, "ready");
    if ((result = await_old(link_fd, old_fd, "go", NULL, error)) < 0)
        return result;

    /* Rule 11: it may be that of a flush which the old volume has answered. */
    flush_watch_take_verdict(&loop->files.flush_watch);
    loop->files.client_arrived = true;
    loop->intake_is_closed = false;
    return 0;
}
