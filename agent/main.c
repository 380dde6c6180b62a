/* bassd: one mount. This process is the overlay, and starts the volume as a second one. */
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "agent/check.h"
#include "agent/config/directories.h"
#include "agent/config/load.h"
#include "agent/config/settings.h"
#include "agent/config/values.h"
#include "agent/control/report.h"
#include "agent/discover.h"
#include "agent/features.h"
#include "agent/files/lease.h"
#include "agent/freezer.h"
#include "agent/handover/descriptors.h"
#include "agent/handover/stand_in.h"
#include "agent/handover/successor.h"
#include "agent/inherited_options.h"
#include "agent/instance.h"
#include "agent/mount/cache_directory.h"
#include "agent/mount/memory_limit.h"
#include "agent/mount/table.h"
#include "common/inherited.h"
#include "common/log.h"
#include "common/page_size.h"
#include "common/state_directory.h"
#include "common/util.h"

#define EXIT_USAGE 2
#define SPARE_DESCRIPTORS 1000

static const char usage[] =
    "Usage: bassd --config CONFIG\n"
    "\n"
    "Mounts or attaches the volume that CONFIG describes and serves it in the foreground, for\n"
    "systemd and containers. SIGTERM makes everything durable and unmounts. From a shell, use\n"
    "'bassctl mount'.\n"
    "\n"
    "  -c, --config CONFIG  an INI file; 'bassctl help mount' lists the options\n"
    "  -h, --help           show this text\n"
    "  -V, --version        show the version\n"
    "\n"
    "Example of CONFIG:\n"
    "  [volume]\n"
    "  source = iscsi://192.0.2.7/iqn.2016-10.com.example:data/1\n"
    "  mountpoint = /srv/data\n"
    "  memory = 512M\n";

/* All but --config are how bassctl or bassd starts us, and no interface for anyone else. */
struct arguments {
    struct invocation invocation;
    int reply_fd; /* gets the outcome of starting; negative in the foreground */
    bool check;
    bool inherit; /* from the bassd that has started us */
};

static void parse_arguments(int argc, char **argv, struct arguments *arguments)
{
    static const struct option flags[] = {
        {"config", required_argument, NULL, 'c'},   {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},        {"host", required_argument, NULL, 'H'},
        {"source", required_argument, NULL, 's'},   {"mountpoint", required_argument, NULL, 'm'},
        {"options", required_argument, NULL, 'o'},  {"reply-fd", required_argument, NULL, 'r'},
        {"attach", no_argument, NULL, 'a'},         {"check", no_argument, NULL, 'k'},
        {"freezer", required_argument, NULL, 'f'},  {"inherit", required_argument, NULL, 'i'},
        {"stand-in", required_argument, NULL, 'S'}, {0},
    };
    struct invocation *invocation = &arguments->invocation;
    uint64_t fd;
    for (int code; (code = getopt_long(argc, argv, "c:hV", flags, NULL)) != -1;) {
        if (code == 'h' || code == 'V') {
            fputs(code == 'h' ? usage : "bassd " BASS_VERSION "\n", stdout);
            exit(EXIT_SUCCESS);
        }
        if (code == 'f')
            _exit(freezer_main(optarg));
        if (code == 'S')
            _exit(stand_in_main());
        if (code == '?')
            exit(EXIT_USAGE);
        if (code == 'c')
            invocation->config_path = optarg;
        if (code == 'H')
            invocation->host = optarg;
        if (code == 's')
            invocation->source = optarg;
        if (code == 'm')
            invocation->mountpoint = optarg;
        if (code == 'o')
            invocation->list = optarg;
        if (code == 'r' && parse_number(optarg, STDERR_FILENO + 1, INT_MAX, &fd))
            arguments->reply_fd = (int)fd;
        invocation->attach |= code == 'a';
        arguments->check |= code == 'k';
        arguments->inherit |= code == 'i';
    }
    bool from_bassctl = (invocation->source || invocation->host) && arguments->reply_fd >= 0;
    if (optind < argc || !(invocation->config_path || from_bassctl || arguments->inherit)) {
        log_error("usage: bassd --config CONFIG (see 'bassd --help')");
        exit(EXIT_USAGE);
    }
}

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

static int check_limits(const struct instance_config *config, struct error *error)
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

static int open_signals(struct error *error)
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

static int prepare(const struct instance_config *config, struct error *error)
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
    if (result == 0 && *options->mountpoint)
        result = resolve_mountpoint(options, error);
    if (result == 0 && options->source.kind == SOURCE_DIRECTORY)
        result = resolve_in_place(options->source.text, error);
    if (result == 0 && *options->cache_directory)
        result = cache_directory_resolve(options->cache_directory, options->mountpoint, error);
    features_preset(options, config->attach, config->stats);
    return result < 0 ? result : leave_directory(error);
}

static int complain(const struct arguments *arguments, const struct error *error, int status)
{
    if (arguments->reply_fd >= 0)
        reply_send_error(arguments->reply_fd, error);
    else
        log_error("%s", error->text);
    return status;
}

static int run_inspection(const struct instance_config *config, const struct arguments *arguments)
{
    struct error error;
    json_object *findings = NULL;
    int result =
        arguments->invocation.host
            ? discover_luns(config->options, config->stats, &findings, &error)
            : check_volume(config->options, config->stats, config->warnings, &findings, &error);
    if (result < 0)
        return complain(arguments, &error, EXIT_FAILURE);
    return reply_send(arguments->reply_fd, findings) ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* Keeps in mind what a restart passes on, before the instance adds to it. */
static void note_start(struct instance_config *config)
{
    static struct options at_start;
    at_start = *config->options;
    config->options_at_start = &at_start;
    config->process_warnings = config->warnings->len;
}

static int run_mount(struct instance_config *config, struct arguments *arguments)
{
    struct error error;
    struct instance *instance;
    note_start(config);
    config->started_us = now_us();
    state_directory_pin(state_directory_open());
    if (arguments->reply_fd < 0 && stand_in_prepare(&error) < 0)
        return complain(arguments, &error, EXIT_FAILURE);
    /* Before any thread starts, so that all of them leave these signals to the descriptor. */
    AUTO_CLOSE int signal_fd = open_signals(&error);
    if (signal_fd < 0 || instance_start(config, &instance, &error) < 0)
        return complain(arguments, &error, EXIT_FAILURE);

    g_autoptr(json_object) status = instance_status(instance);
    report_log_notes(status);
    /* If bassctl was interrupted, its user does not expect a mount. */
    if (arguments->reply_fd >= 0 && !reply_send(arguments->reply_fd, json_object_get(status))) {
        instance_stop(instance, &error);
        return EXIT_FAILURE;
    }
    close_fd(&arguments->reply_fd);
    return instance_serve(instance, signal_fd);
}

static int run(struct instance_config *config, struct arguments *arguments)
{
    struct error error;
    if (options_load(&arguments->invocation, config->options, &error) < 0)
        return complain(arguments, &error, EXIT_USAGE);
    config->attach = arguments->invocation.attach || *config->options->device_name;
    /* The volume process inherits this with the fork. */
    log_debug_enabled = config->options->log_level == LOG_LEVEL_DEBUG;
    if (prepare(config, &error) < 0 ||
        (!arguments->invocation.host && check_limits(config, &error) < 0))
        return complain(arguments, &error, EXIT_FAILURE);
    bool inspects = arguments->check || arguments->invocation.host;
    return inspects ? run_inspection(config, arguments) : run_mount(config, arguments);
}

static int prepare_successor(struct instance_config *config, struct parcel *offer,
                             struct error *error)
{
    if (parcel_number(offer, "syslog"))
        log_to_syslog();
    successor_program();
    state_directory_pin(parcel_take_fd(offer, "state-directory"));
    stand_in_inherit(offer);
    g_autofree struct options *running = g_new(struct options, 1);
    int result = inherited_options_take(offer, config, running, error);
    if (result < 0)
        return result;
    log_debug_enabled = config->options->log_level == LOG_LEVEL_DEBUG;
    result = prepare(config, error) ?: settings_check_change(running, config->options, error);
    if (result < 0 || (result = check_limits(config, error)) < 0)
        return result;

    note_start(config);
    config->started_us = parcel_number(offer, "started-us");
    g_autofree const char **warnings = parcel_texts(offer, "warnings");
    for (const char **warning = warnings; *warning; warning++)
        g_ptr_array_add(config->warnings, g_strdup(*warning));
    descriptors_expect(2 * parcel_number(offer, "open-files") + SPARE_DESCRIPTORS);
    return 0;
}

static int run_successor(struct instance_config *config)
{
    int socket_fd = SUCCESSOR_FD;
    fcntl(socket_fd, F_SETFD, FD_CLOEXEC);
    struct error error;
    struct parcel *offer;
    struct instance *instance;
    AUTO_CLOSE int signal_fd = open_signals(&error);
    if (signal_fd < 0 || parcel_receive(socket_fd, "offer", UINT64_MAX, &offer, &error) < 0 ||
        prepare_successor(config, offer, &error) < 0 ||
        instance_inherit(config, offer, socket_fd, &instance, &error) < 0) {
        parcel_refuse(socket_fd, &error);
        _exit(EXIT_FAILURE);
    }
    parcel_free(offer);
    close_fd(&socket_fd);
    return instance_serve(instance, signal_fd);
}

int main(int argc, char **argv)
{
    struct arguments arguments = {.reply_fd = -1};
    parse_arguments(argc, argv, &arguments);
    if (arguments.reply_fd >= 0) {
        fcntl(arguments.reply_fd, F_SETFD, FD_CLOEXEC);
        if (!getenv("BASS_LOG_FILE"))
            log_to_syslog();
    }
    struct options options = {0};
    g_autoptr(GPtrArray) warnings = g_ptr_array_new_with_free_func(g_free);
    struct instance_config config = {
        .options = &options,
        .option_list = arguments.invocation.list,
        .stats = stats_new(),
        .warnings = warnings,
    };
    int status = arguments.inherit ? run_successor(&config) : run(&config, &arguments);
    stats_free(config.stats);
    return status;
}
