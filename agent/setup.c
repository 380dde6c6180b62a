#include "agent/setup.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "agent/config/directories.h"
#include "agent/config/load.h"
#include "agent/features.h"
#include "agent/files/lease.h"
#include "agent/handover/successor.h"
#include "agent/mount/cache_directory.h"
#include "agent/mount/memory_limit.h"
#include "agent/mount/table.h"
#include "common/inherited.h"
#include "common/page_size.h"
#include "common/util.h"

/* Each is tried, and we go on without it. The volume inherits them. */
static void prepare_process(void)
{
    limits_lift();
    /* Our memory is bounded, and our death takes a file system from every program on it. */
    AUTO_CLOSE int fd = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
    if (fd >= 0)
        dprintf(fd, "-1000\n");
    signals_ignore_stray();
    signal(SIGCHLD, SIG_DFL);
    signal(SIGALRM, SIG_DFL);
}

int setup_check_limits(const struct instance_config *config, struct error *error)
{
    if (limit_remains(RLIMIT_AS) || limit_remains(RLIMIT_DATA))
        g_ptr_array_add(config->warnings,
                        g_strdup("bassd has a hard limit on its memory (ulimit -v or -d), and "
                                 "the mount dies if it reaches that"));
    const struct options *options = config->options;
    bool writes_files = options->overlay && !options->read_only;
    memory_limit_add_warnings(options, config->warnings);
    return limit_refuse(RLIMIT_CPU, error) ?: writes_files ? limit_refuse(RLIMIT_FSIZE, error) : 0;
}

/* The caller's directory may be on something that is to be unmounted. */
static int leave_directory(struct error *error)
{
    const char *variables[] = {"BASS_RUN_DIR", "BASS_STATE_DIR"};
    for (size_t i = 0; i < G_N_ELEMENTS(variables); i++) {
        const char *path = getenv(variables[i]);
        if (path && *path) {
            g_autofree char *absolute = g_canonicalize_filename(path, NULL);
            setenv(variables[i], absolute, 1);
        }
    }
    return chdir("/") < 0 ? fail_errno(error, "cannot change to the root directory") : 0;
}

int setup_open_signals(struct error *error)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGHUP);
    sigprocmask(SIG_SETMASK, &signals, NULL);
    leases_prepare();
    int fd = signalfd(-1, &signals, SFD_CLOEXEC);
    return fd < 0 ? fail_errno(error, "cannot watch for signals") : fd;
}

/* Takes over `replacement`. */
static int replace_path(char path[PATH_MAX], char *replacement, struct error *error)
{
    g_autofree char *owned = replacement;
    if (g_strlcpy(path, owned, PATH_MAX) >= PATH_MAX)
        return fail(error, -ENAMETOOLONG, "the path %.80s... is too long", owned);
    return 0;
}

static int resolve_in_place(char path[PATH_MAX], struct error *error)
{
    return replace_path(path, path_resolve(path), error);
}

/* Links stay, since replacing one is how a file of secrets is often renewed. */
static int anchor_in_place(char path[PATH_MAX], struct error *error)
{
    return replace_path(path, g_canonicalize_filename(path, NULL), error);
}

/* An overlaid directory may begin with the mount point, as that was typed or as it really is. */
static int resolve_mountpoint(struct options *options, struct error *error)
{
    if (*options->mountpoint == '/') {
        g_autofree char *typed = g_canonicalize_filename(options->mountpoint, "/");
        overlay_option_strip(options, typed);
    }
    int result = resolve_in_place(options->mountpoint, error);
    if (result == 0)
        overlay_option_strip(options, options->mountpoint);
    return result;
}

int setup_process_and_paths(const struct instance_config *config, struct error *error)
{
    struct options *options = config->options;
    if (geteuid() != 0)
        return fail(error, -EPERM, "this needs root: use sudo");
    if (!config->stats)
        return fail(error, -ENOMEM, "out of memory");
    prepare_process();
    successor_program();
    int result = page_size_check(error) ?: options_complete(options, error);
    if (result == 0 && *options->credentials_path)
        result = anchor_in_place(options->credentials_path, error);
    if (result == 0 && *options->ceph_conf)
        result = anchor_in_place(options->ceph_conf, error);
    if (result == 0 && *options->mountpoint)
        result = resolve_mountpoint(options, error);
    if (result == 0 && options->source.kind == SOURCE_DIRECTORY)
        result = resolve_in_place(options->source.text, error);
    if (result == 0 && *options->cache_directory)
        result = cache_directory_resolve(options->cache_directory, options->mountpoint, error);
    features_preset(options, config->attach, config->stats);
    return result < 0 ? result : leave_directory(error);
}

void setup_note_start(struct instance_config *config)
{
    static struct options at_start;
    at_start = *config->options;
    config->options_at_start = &at_start;
    config->process_warnings = config->warnings->len;
}
