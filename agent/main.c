/* bassd: one mount. This process is the overlay, and starts the volume as a second one. */
#include <fcntl.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "agent/check.h"
#include "agent/config/load.h"
#include "agent/config/values.h"
#include "agent/control/report.h"
#include "agent/discover.h"
#include "agent/freezer.h"
#include "agent/handover/stand_in.h"
#include "agent/inherit.h"
#include "agent/setup.h"
#include "common/log.h"
#include "common/state_directory.h"
#include "common/util.h"

#define EXIT_USAGE 2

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

static int run_mount(struct instance_config *config, struct arguments *arguments)
{
    struct error error;
    struct instance *instance;
    setup_note_start(config);
    config->started_us = now_us();
    state_directory_pin(state_directory_open());
    if (arguments->reply_fd < 0 && stand_in_prepare(&error) < 0)
        return complain(arguments, &error, EXIT_FAILURE);
    AUTO_CLOSE int signal_fd = setup_open_signals(&error);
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
    if (setup_process_and_paths(config, &error) < 0 ||
        (!arguments->invocation.host && setup_check_limits(config, &error) < 0))
        return complain(arguments, &error, EXIT_FAILURE);
    bool inspects = arguments->check || arguments->invocation.host;
    return inspects ? run_inspection(config, arguments) : run_mount(config, arguments);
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
    int status = arguments.inherit ? inherit_main(&config) : run(&config, &arguments);
    stats_free(config.stats);
    return status;
}
