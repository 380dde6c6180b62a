/* bass-target: applies the batches that arrive in a mailbox LUN to the data LUN's storage. */
#include <errno.h>
#include <getopt.h>
#include <glib.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <systemd/sd-daemon.h>

#include "common/inherited.h"
#include "common/log.h"
#include "fuse/mailbox_file.h"
#include "target/heartbeat.h"

#define EXIT_USAGE 2

static const char help[] =
    "Usage: bass-target [--debug] VOLUME MAILBOX\n"
    "\n"
    "Serves the file MAILBOX until SIGTERM, and applies what BASS agents write to it to\n"
    "VOLUME, the file or block device behind their data LUN. Export MAILBOX as a second\n"
    "LUN of the same target, with the product ID " WIRE_PRODUCT_ID ".\n"
    "\n"
    "      --debug    log each step of each message, without its data\n"
    "  -h, --help     show this text\n"
    "  -V, --version  show the version\n"
    "\n"
    "Example, with tgt:\n"
    "  bass-target /srv/mail.img /run/mail.mailbox &\n"
    "  tgtadm --mode logicalunit --op new --tid 1 --lun 2 -b /run/mail.mailbox\n"
    "  tgtadm --mode logicalunit --op update --tid 1 --lun 2 --params product_id=" WIRE_PRODUCT_ID
    "\n";

static int open_stop_signals(struct error *error)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    signals_ignore_stray();
    int fd = signalfd(-1, &signals, SFD_CLOEXEC);
    return fd < 0 ? fail_errno(error, "cannot watch for signals") : fd;
}

/* One message at a time, to its end: that is what lets an OPEN shut out all older batches. */
static int serve_until_stopped(struct mailbox_file *file, int stop_fd, struct heartbeat *heartbeat)
{
    struct pollfd watched[] = {{mailbox_file_fd(file), POLLIN, 0}, {stop_fd, POLLIN, 0}};
    int result = 0;
    while (result == 0 && !watched[1].revents && mailbox_file_is_mounted(file)) {
        heartbeat_note_progress(heartbeat);
        poll_until(watched, G_N_ELEMENTS(watched),
                   deadline_after(now_us(), heartbeat_idle_interval_us(heartbeat)));
        if (watched[0].revents)
            result = mailbox_file_serve(file);
    }
    return result;
}

static int serve(const char *volume_path, const char *mailbox_path, int stop_fd,
                 struct heartbeat *heartbeat, struct error *error)
{
    /* The store comes first: its lock says that no earlier bass-target can still write. */
    struct store *store;
    int result = store_open(volume_path, heartbeat, &store, error);
    if (result < 0)
        return result;

    struct receiver *receiver = receiver_new(store, random_id());
    struct mailbox_file *file = NULL;
    result = mailbox_file_mount(mailbox_path, receiver, &file, error);
    if (result == 0) {
        log_info("serving %s for %s", mailbox_path, volume_path);
        sd_notify(0, "READY=1");
        result = serve_until_stopped(file, stop_fd, heartbeat);
        if (result < 0)
            error_set(error, "cannot serve %s: %s", mailbox_path, strerror(-result));
    }
    mailbox_file_unmount(file);
    receiver_free(receiver);
    store->close(store);
    return result;
}

static int run(const char *volume_path, const char *mailbox_path, struct error *error)
{
    AUTO_CLOSE int stop_fd = open_stop_signals(error);
    if (stop_fd < 0)
        return stop_fd;
    limits_lift();
    if (limit_refuse(RLIMIT_CPU, error) < 0 || limit_refuse(RLIMIT_FSIZE, error) < 0)
        return -EPERM;

    struct heartbeat *heartbeat;
    int result = heartbeat_start(&heartbeat, error);
    if (result < 0)
        return result;
    result = serve(volume_path, mailbox_path, stop_fd, heartbeat, error);
    heartbeat_free(heartbeat);
    return result;
}

int main(int argc, char **argv)
{
    static const struct option options[] = {
        {"debug", no_argument, NULL, 'd'},
        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},
        {0},
    };
    for (int option; (option = getopt_long(argc, argv, "hV", options, NULL)) != -1;) {
        switch (option) {
        case 'd':
            log_debug_enabled = true;
            break;
        case 'h':
            fputs(help, stdout);
            return EXIT_SUCCESS;
        case 'V':
            puts("bass-target " BASS_VERSION);
            return EXIT_SUCCESS;
        default:
            return EXIT_USAGE;
        }
    }
    if (argc - optind != 2) {
        log_error("expected VOLUME and MAILBOX; see bass-target --help");
        return EXIT_USAGE;
    }

    struct error error;
    if (run(argv[optind], argv[optind + 1], &error) < 0) {
        log_error("%s", error.text);
        return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}
