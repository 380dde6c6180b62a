#include "cli/launch.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/arguments.h"
#include "cli/installed.h"
#include "common/inherited.h"
#include "common/log.h"
#include "common/util.h"

#define REPLY_FD 3

static const char *const daemon_places[] = {".",         "../sbin", "../bin", "/usr/local/sbin",
                                            "/usr/sbin", NULL};

static char **daemon_arguments(const char *program, const struct invocation *invocation,
                               const char *mode)
{
    const char *pairs[][2] = {
        {"--config", invocation->config_path},
        {"--source", invocation->source},
        {"--mountpoint", invocation->mountpoint},
        {"--options", invocation->list},
        {"--host", invocation->host},
        {"--reply-fd", G_STRINGIFY(REPLY_FD)},
    };
    g_autoptr(GStrvBuilder) argv = g_strv_builder_new();
    g_strv_builder_add(argv, program);
    if (mode)
        g_strv_builder_add(argv, mode);
    for (size_t i = 0; i < G_N_ELEMENTS(pairs); i++)
        if (pairs[i][1])
            g_strv_builder_add_many(argv, pairs[i][0], pairs[i][1], NULL);
    return g_strv_builder_end(argv);
}

/* It keeps nothing of ours open, or a script that reads our output would wait for the unmount. */
static void become_daemon(char **argv, int reply_fd, int log_fd)
{
    int wanted[] = {open("/dev/null", O_RDONLY), log_fd, log_fd, [REPLY_FD] = reply_fd};
    for (int fd = 0; fd <= REPLY_FD; fd++)
        wanted[fd] = fcntl(wanted[fd], F_DUPFD, REPLY_FD + 1);
    for (int fd = 0; fd <= REPLY_FD; fd++)
        dup2(wanted[fd], fd);
    closefrom(REPLY_FD + 1);
    setsid();
    priorities_reset();
    unsetenv("NOTIFY_SOCKET");
    execv(argv[0], argv);

    struct error error;
    error_set_errno(&error, "cannot run %s", argv[0]);
    reply_send_error(REPLY_FD, &error);
    _exit(EXIT_FAILURE);
}

static int start(const struct invocation *invocation, const char *mode, json_object **reply,
                 struct error *error)
{
    if (geteuid() != 0)
        return fail(error, -EPERM, "this needs root: use sudo");
    g_autofree char *program = installed_find("bassd", daemon_places, X_OK);
    if (!program)
        return fail(error, -ENOENT, "cannot find bassd, beside bassctl or in /usr/sbin");
    const char *log_path = getenv("BASS_LOG_FILE") ?: "/dev/null";
    AUTO_CLOSE int log_fd = open(log_path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (log_fd < 0)
        return fail_errno(error, "cannot open the log file %s", log_path);

    g_auto(GStrv) argv = daemon_arguments(program, invocation, mode);
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return fail_errno(error, "cannot make a socket");
    AUTO_CLOSE int from_daemon = ends[0];
    pid_t child = fork();
    if (child == 0)
        become_daemon(argv, ends[1], log_fd);
    close_fd(&ends[1]);
    if (child < 0)
        return fail_errno(error, "cannot start bassd");
    return reply_receive(from_daemon, UINT64_MAX, reply, error);
}

int launch_daemon(struct invocation invocation, char **lists, const char *mode, json_object **reply)
{
    g_autofree char *list = lists ? g_strjoinv(",", lists) : NULL;
    invocation.list = list;

    /* bassd reads it again, which a pipe would not allow. */
    struct stat status;
    if (invocation.config_path && stat(invocation.config_path, &status) == 0 &&
        !S_ISREG(status.st_mode)) {
        log_error("%s is not a regular file, and so cannot be a CONFIG", invocation.config_path);
        return EXIT_USAGE;
    }

    /* Parsed here first, so that a secret put in the wrong place goes no further. */
    g_autofree struct options *options = g_new(struct options, 1);
    struct error error;
    if (options_load(&invocation, options, &error) < 0) {
        report(&error);
        return EXIT_USAGE;
    }
    if (!mode && *options->mountpoint)
        g_free(resolve_mount_argument(options->mountpoint));
    return start(&invocation, mode, reply, &error) < 0 ? report(&error) : EXIT_SUCCESS;
}
