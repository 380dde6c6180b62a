#include "agent/transport/iscsi/login.h"

#include <errno.h>
#include <iscsi/iscsi.h>
#include <string.h>
#include <sys/socket.h>

#include "agent/config/source.h"
#include "common/log.h"
#include "common/util.h"

/* A fresh SYN finds a returned target sooner than TCP's own backoff would. */
#define CONNECT_LIMIT_US (2 * US_PER_SECOND)
#define LOGIN_LIMIT_US (5 * US_PER_SECOND)
#define MAX_REDIRECTS 8
#define STILL_WAITING (-1)

typedef struct iscsi_context IscsiContext;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(IscsiContext, iscsi_destroy_context)

struct attempt {
    const struct options *options;
    const char *target; /* NULL for a discovery session */
    uint64_t id;
    char home[PORTAL_SIZE];
    bool is_away; /* it has followed a redirect that holds only for now */
    int redirects;
    struct iscsi_context *iscsi; /* once logged in */
};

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

static struct iscsi_context *new_context(const struct attempt *attempt)
{
    const struct options *options = attempt->options;
    struct iscsi_context *iscsi = iscsi_create_context(options->initiator_name);
    if (!iscsi)
        g_error("out of memory");
    if (attempt->target)
        iscsi_set_targetname(iscsi, attempt->target);
    iscsi_set_session_type(iscsi, attempt->target ? ISCSI_SESSION_NORMAL : ISCSI_SESSION_DISCOVERY);
    iscsi_set_header_digest(iscsi, ISCSI_HEADER_DIGEST_NONE_CRC32C);
    iscsi_set_isid_random(iscsi, attempt->id & 0xffffff, (attempt->id >> 24) & 0xffff);
    /* While the command window is closed no ping gets through, and only TCP can tell a dead host.
     */
    iscsi_set_tcp_keepidle(iscsi, 2);
    iscsi_set_tcp_keepintvl(iscsi, 1);
    iscsi_set_tcp_keepcnt(iscsi, 4);
    /* Its own reconnect resends writes in any command, and never checks that the LUN is ours. */
    iscsi_set_noautoreconnect(iscsi, 1);

    const struct credentials *credentials = &options->credentials;
    bool own_secrets = !attempt->target && credentials->discovery.username[0];
    const struct chap *chap = own_secrets ? &credentials->discovery : &credentials->session;
    if (chap->username[0])
        iscsi_set_initiator_username_pwd(iscsi, chap->username, chap->password);
    if (chap->target_username[0] && (attempt->target || own_secrets))
        iscsi_set_target_username_pwd(iscsi, chap->target_username, chap->target_password);
    return iscsi;
}

static int refuse(const struct attempt *attempt, const char *portal, const char *reason,
                  struct error *error)
{
    bool unknown = strstr(reason, "not found");
    const char *advice = unknown ? "; check the target's name and its access list"
                         : strstr(reason, "Auth") || strstr(reason, "CHAP")
                             ? "; check the CHAP credentials and the target's access list"
                             : "";
    /* libiscsi starts every refusal with the same sentence. */
    const char *status = strstr(reason, "Status: ");
    error_set(error, "cannot log in to %s at %s as %s: %s%s", attempt->target ?: "discovery",
              portal, attempt->options->initiator_name,
              status ? status + strlen("Status: ") : reason, advice);
    if (unknown || *advice)
        return unknown ? -ENXIO : -EACCES;
    return step_status == STILL_WAITING ? -ENOTCONN : -EHOSTDOWN;
}

static int try_portal(struct attempt *attempt, const char *portal, struct error *error);

static int follow_redirect(struct attempt *attempt, const char *portal, bool for_good,
                           struct error *error)
{
    if (++attempt->redirects > MAX_REDIRECTS)
        return fail(error, -ELOOP, "cannot log in to %s: its redirects go in a loop, through %s",
                    attempt->target ?: "discovery", portal);
    attempt->is_away |= !for_good;
    struct error cause;
    int result = try_portal(attempt, portal, &cause);
    if (result < 0)
        return fail(error, result, "%s%s", result == -ELOOP ? "" : "after a redirect, ",
                    cause.text);
    if (for_good)
        log_warning("the target has moved to %s for good: put that in the source", portal);
    return 0;
}

static int try_address(struct attempt *attempt, const char *address, struct error *error)
{
    g_autoptr(IscsiContext) iscsi = new_context(attempt);
    const char *reason =
        finish_step(iscsi, iscsi_connect_async(iscsi, address, on_step, NULL), CONNECT_LIMIT_US);
    if (reason)
        return fail(error, -ENOTCONN, "cannot connect to %s: %s", address, reason);

    reason = finish_step(iscsi, iscsi_login_async(iscsi, on_step, NULL), LOGIN_LIMIT_US);
    if (!attempt->is_away)
        g_strlcpy(attempt->home, address, sizeof attempt->home);
    if (!reason) {
        attempt->iscsi = g_steal_pointer(&iscsi);
        return 0;
    }
    /* libiscsi takes a permanent move for a failure, but keeps the new address. */
    bool for_good = step_status != SCSI_STATUS_REDIRECT;
    const char *elsewhere = iscsi_get_target_address(iscsi);
    if (!elsewhere || !*elsewhere || (for_good && !strstr(reason, "moved permanently")))
        return refuse(attempt, address, reason, error);
    g_autofree char *portal = g_strdup(elsewhere);
    g_clear_pointer(&iscsi, iscsi_destroy_context);
    return follow_redirect(attempt, portal, for_good, error);
}

/* What a target said tells more than another address's silence. */
static int try_addresses(struct attempt *attempt, char **addresses, struct error *error)
{
    bool was_away = attempt->is_away;
    int result = -ENOTCONN;
    for (char **address = addresses; *address && result != 0; address++) {
        struct error cause;
        attempt->is_away = was_away;
        int outcome = try_address(attempt, *address, &cause);
        if (outcome < 0 && result == -ENOTCONN)
            *error = cause;
        if (outcome == 0 || result == -ENOTCONN)
            result = outcome;
    }
    return result;
}

static int try_portal(struct attempt *attempt, const char *portal, struct error *error)
{
    g_auto(GStrv) addresses = NULL;
    return portal_resolve(portal, &(struct home){0}, &addresses, error)
               ?: try_addresses(attempt, addresses, error);
}

int login(const struct options *options, const char *portal, uint64_t id, struct home *home,
          struct session **session, struct error *error)
{
    struct attempt attempt = {.options = options, .target = options->source.target, .id = id};
    g_auto(GStrv) addresses = NULL;
    int result = portal_resolve(portal, home, &addresses, error)
                     ?: try_addresses(&attempt, addresses, error);
    if (result != 0)
        return result;
    g_strlcpy(home->portal, attempt.home, sizeof home->portal);
    *session = session_adopt(attempt.iscsi);
    return 0;
}

static int by_text(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static int by_name(const void *a, const void *b)
{
    return strcmp((*(struct listed_target *const *)a)->name,
                  (*(struct listed_target *const *)b)->name);
}

static void free_target(void *pointer)
{
    struct listed_target *target = pointer;
    g_free(target->name);
    g_ptr_array_unref(target->portals);
    g_free(target);
}

/* A target may be listed once for each of its portal groups. */
static struct listed_target *find_or_add_target(GPtrArray *targets, const char *name)
{
    for (unsigned i = 0; i < targets->len; i++)
        if (strcmp(((struct listed_target *)targets->pdata[i])->name, name) == 0)
            return targets->pdata[i];
    struct listed_target *target = g_new(struct listed_target, 1);
    *target = (struct listed_target){g_strdup(name), g_ptr_array_new_with_free_func(g_free)};
    g_ptr_array_add(targets, target);
    return target;
}

static void add_portals(GPtrArray *portals, const struct iscsi_target_portal *announced)
{
    for (; announced; announced = announced->next) {
        char portal[PORTAL_SIZE];
        struct error ignored;
        if (announced->portal && source_parse_portal(announced->portal, portal, &ignored) == 0 &&
            !g_ptr_array_find_with_equal_func(portals, portal, g_str_equal, NULL))
            g_ptr_array_add(portals, g_strdup(portal));
    }
    g_ptr_array_sort(portals, by_text);
}

static void on_targets(struct iscsi_context *iscsi, int status, void *announced, void *targets)
{
    if (status == SCSI_STATUS_GOOD)
        for (const struct iscsi_discovery_address *each = announced; each; each = each->next)
            add_portals(find_or_add_target(targets, each->target_name)->portals, each->portals);
    on_step(iscsi, status, NULL, NULL);
}

int login_list_targets(const struct options *options, GPtrArray **targets, struct error *error)
{
    struct attempt attempt = {.options = options, .id = random_id()};
    int result = try_portal(&attempt, options->source.portal, error);
    if (result != 0)
        return result;
    g_autoptr(GPtrArray) found = g_ptr_array_new_with_free_func(free_target);
    g_autoptr(IscsiContext) iscsi = attempt.iscsi;
    const char *reason =
        finish_step(iscsi, iscsi_discovery_async(iscsi, on_targets, found), LOGIN_LIMIT_US);
    if (reason)
        return fail(error, -EIO, "cannot list the targets at %s: %s", options->source.portal,
                    reason);
    g_ptr_array_sort(found, by_name);
    *targets = g_steal_pointer(&found);
    return 0;
}
