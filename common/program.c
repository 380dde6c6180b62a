#include "common/program.h"

#include <errno.h>
#include <glib.h>
#include <signal.h>
#include <sys/wait.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "common/util.h"

#define RETRY_US (5 * US_PER_MS)

/* bassd blocks the signals that it reads from a descriptor, and a child would inherit that. */
static void unblock_signals(void *unused)
{
    (void)unused;
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

static char *read_to_end(int fd, uint64_t deadline_us)
{
    GString *text = g_string_new(NULL);
    char buffer[256];
    for (ssize_t count = 1; count > 0 && now_us() < deadline_us;)
        if (poll_until(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, deadline_us) > 0 &&
            (count = read(fd, buffer, sizeof buffer)) > 0)
            g_string_append_len(text, buffer, count);
    return g_string_free(text, FALSE);
}

static int wait_for_end(pid_t child, const char *name, uint64_t deadline_us, struct error *error)
{
    int status;
    pid_t ended;
    for (; (ended = waitpid(child, &status, WNOHANG)) == 0; g_usleep(RETRY_US)) {
        if (now_us() >= deadline_us) {
            kill(child, SIGKILL); /* not awaited: it may be stuck in the kernel */
            return fail(error, -ETIMEDOUT, "%s takes too long", name);
        }
    }
    return ended == child && status == 0 ? 0 : fail(error, -EIO, "%s has failed", name);
}

int program_run(const char *const *argv, uint64_t deadline_us, char **output, struct error *error)
{
    /* systemctl would report its own exit to the service manager as ours. */
    g_auto(GStrv) environment = g_environ_unsetenv(g_get_environ(), "NOTIFY_SOCKET");
    /* cron and a plain su leave these out. */
    g_autofree char *path =
        g_strconcat(g_getenv("PATH") ?: "/usr/bin:/bin", ":/usr/sbin:/sbin", NULL);
    environment = g_environ_setenv(environment, "PATH", path, true);
    GSpawnFlags flags = G_SPAWN_SEARCH_PATH_FROM_ENVP | G_SPAWN_DO_NOT_REAP_CHILD |
                        (output ? G_SPAWN_STDERR_TO_DEV_NULL : G_SPAWN_STDOUT_TO_DEV_NULL);
    g_autoptr(GError) problem = NULL;
    AUTO_CLOSE int output_fd = -1;
    GPid child;
    if (!g_spawn_async_with_pipes(NULL, (char **)argv, environment, flags, unblock_signals, NULL,
                                  &child, NULL, output ? &output_fd : NULL, NULL, &problem))
        return g_error_matches(problem, G_SPAWN_ERROR, G_SPAWN_ERROR_NOENT)
                   ? fail(error, -ENOENT, "%s is not installed", argv[0])
                   : fail(error, -EIO, "cannot run %s: %s", argv[0], problem->message);

    g_autofree char *text = output ? read_to_end(output_fd, deadline_us) : NULL;
    int result = wait_for_end(child, argv[0], deadline_us, error);
    if (result == 0 && output)
        *output = g_steal_pointer(&text);
    return result;
}

bool systemd_is_running(void)
{
    return sd_booted() > 0;
}
