#include "agent/iscsi/login.h"

#include <errno.h>
#include <iscsi/iscsi.h>
#include <string.h>
#include <sys/socket.h>

#include "common/util.h"

/* A fresh SYN finds a returned target sooner than TCP's own backoff would. */
#define CONNECT_LIMIT_US (2 * US_PER_SECOND)
#define LOGIN_LIMIT_US (5 * US_PER_SECOND)
#define MAX_REDIRECTS 4
#define STILL_WAITING (-1)

/* libiscsi may keep a callback's argument for as long as the context lives. */
static _Thread_local int step_status;

static void on_step(struct iscsi_context *iscsi, int status, void *data, void *context)
{
    (void)iscsi, (void)data, (void)context;
    if (step_status == STILL_WAITING)
        step_status = status;
}

/* Returns NULL on success, and otherwise the reason. */
static const char *finish_step(struct iscsi_context *iscsi, int started, uint64_t limit_us)
{
    step_status = started < 0 ? SCSI_STATUS_ERROR : STILL_WAITING;
    uint64_t deadline_us = now_us() + limit_us;
    while (step_status == STILL_WAITING) {
        struct pollfd watched = {iscsi_get_fd(iscsi), iscsi_which_events(iscsi), 0};
        if (now_us() >= deadline_us)
            return "it does not answer";
        poll_until(&watched, 1, deadline_us);

        int problem = 0;
        socklen_t size = sizeof problem;
        if (watched.revents & POLLERR)
            getsockopt(watched.fd, SOL_SOCKET, SO_ERROR, &problem, &size);
        if (problem)
            return strerror(problem);
        if (iscsi_service(iscsi, watched.revents) < 0 && step_status == STILL_WAITING)
            return "it closed the connection";
    }
    return step_status == SCSI_STATUS_GOOD ? NULL : iscsi_get_error(iscsi);
}

static struct iscsi_context *new_context(const struct options *options, uint64_t id)
{
    struct iscsi_context *iscsi = iscsi_create_context(options->initiator_name);
    if (!iscsi)
        g_error("out of memory");
    iscsi_set_targetname(iscsi, options->source.target);
    iscsi_set_session_type(iscsi, ISCSI_SESSION_NORMAL);
    iscsi_set_header_digest(iscsi, ISCSI_HEADER_DIGEST_NONE_CRC32C);
    iscsi_set_isid_random(iscsi, id & 0xffffff, (id >> 24) & 0xffff);
    /* Its own reconnect resends writes in any order, and never checks that the LUN is ours. */
    iscsi_set_noautoreconnect(iscsi, 1);

    const struct credentials *chap = &options->credentials;
    if (chap->username[0])
        iscsi_set_initiator_username_pwd(iscsi, chap->username, chap->password);
    if (chap->target_username[0])
        iscsi_set_target_username_pwd(iscsi, chap->target_username, chap->target_password);
    return iscsi;
}

static const char *advice(const char *reason)
{
    if (strstr(reason, "not found"))
        return "; check the target's name and its access list";
    if (strstr(reason, "Auth") || strstr(reason, "CHAP"))
        return "; check the CHAP credentials and the initiator name";
    return "";
}

int login(const struct options *options, uint64_t id, struct session **session, struct error *error)
{
    char portal[sizeof options->source.portal];
    g_strlcpy(portal, options->source.portal, sizeof portal);

    for (int redirects = 0;; redirects++) {
        struct iscsi_context *iscsi = new_context(options, id);
        const char *reason =
            finish_step(iscsi, iscsi_connect_async(iscsi, portal, on_step, NULL), CONNECT_LIMIT_US);
        if (reason) {
            error_set(error, "cannot connect to %s: %s", portal, reason);
            iscsi_destroy_context(iscsi);
            return -ENOTCONN;
        }

        reason = finish_step(iscsi, iscsi_login_async(iscsi, on_step, NULL), LOGIN_LIMIT_US);
        if (!reason) {
            *session = session_adopt(iscsi, options->source.lun);
            return 0;
        }
        error_set(error, "cannot log in to %s at %s: %s%s", options->source.target, portal, reason,
                  advice(reason));
        bool redirected = step_status == SCSI_STATUS_REDIRECT && redirects < MAX_REDIRECTS;
        if (redirected)
            g_strlcpy(portal, iscsi_get_target_address(iscsi), sizeof portal);
        iscsi_destroy_context(iscsi);
        if (!redirected)
            return -ENOTCONN;
    }
}
