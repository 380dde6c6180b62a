/* bass-target: applies the batches that arrive in a mailbox LUN to the data LUN's storage. */
#include <errno.h>
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <systemd/sd-daemon.h>

#include "common/inherited.h"
#include "common/log.h"
#include "fuse/mailbox_file.h"

#define EXIT_USAGE 2

static const char help[] =
    "Usage: bass-target VOLUME MAILBOX\n"
    "\n"
    "Serves the file MAILBOX until SIGTERM, and applies what BASS agents write to it to\n"
    "VOLUME, the file or block device behind their data LUN. Export MAILBOX as a second\n"
    "LUN of the same target, with the product ID " WIRE_PRODUCT_ID ".\n"
    "\n"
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

static int run(const char *volume_path, const char *mailbox_path, struct error *error)
{
    AUTO_CLOSE int stop_fd = open_stop_signals(error);
    if (stop_fd < 0)
        return stop_fd;
    limits_lift();
    if (limit_refuse(RLIMIT_CPU, error) < 0 || limit_refuse(RLIMIT_FSIZE, error) < 0)
        return -EPERM;
    struct store *store;
    int result = store_open(volume_path, &store, error);
    if (result < 0)
        return result;

    struct receiver *receiver = receiver_new(store, random_id());
    struct mailbox_file *file = NULL;
    result = mailbox_file_mount(mailbox_path, receiver, &file, error);
    if (result == 0) {
        log_info("serving %s for %s", mailbox_path, volume_path);
        sd_notify(0, "READY=1");
        result = mailbox_file_serve(file, stop_fd);
        if (result < 0)
            error_set(error, "cannot serve %s: %s", mailbox_path, strerror(-result));
    }
    mailbox_file_unmount(file);
    receiver_free(receiver);
    store->close(store);
    return result;
}

int main(int argc, char **argv)
{
    static const struct option options[] = {
        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},
        {0},
    };
    switch (getopt_long(argc, argv, "hV", options, NULL)) {
    case -1:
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
