#include "agent/control/report.h"
#include "cli/arguments.h"
#include "cli/launch.h"
#include "cli/remount.h"

static int run(int argc, char **argv)
{
    g_auto(GStrv) lists = NULL;
    const GOptionEntry flags[] = {
        {"options", 'o', 0, G_OPTION_ARG_FILENAME_ARRAY, &lists, NULL, NULL},
        {0},
    };
    if (!parse_arguments(&mount_command, flags, 1, 2, &argc, argv))
        return EXIT_USAGE;
    g_autofree char *list = lists ? g_strjoinv(",", lists) : NULL;
    if (list && is_remount(list))
        return remount(argv[argc - 1], list);
    if (argc == 2 && argument_is_source(argv[1]))
        return usage_error(&mount_command, "too few arguments: a source needs a mount point");

    g_autoptr(json_object) status = NULL;
    struct invocation invocation =
        argc == 2 ? (struct invocation){.config_path = argv[1]}
                  : (struct invocation){.source = argv[1], .mountpoint = argv[2]};
    int result = launch_daemon(invocation, lists, NULL, &status);
    if (result == 0)
        report_log_notes(status);
    return result;
}

const struct command mount_command = {
    .name = "mount",
    .arguments = "{SOURCE MOUNTPOINT | CONFIG} [-o OPTION,...]",
    .summary = "Mount a LUN, an RBD image or a directory, and return once it is usable",
    .details =
        "SOURCE is iscsi://HOST[:PORT]/IQN/LUN, rbd://POOL/[NAMESPACE/]IMAGE[@SNAPSHOT], or a\n"
        "directory on ext4 or XFS, which may be its own MOUNTPOINT. CONFIG is a file that names\n"
        "both, as bassd takes it. A stale mount at MOUNTPOINT, which a killed bassd leaves, is\n"
        "cleared first.\n"
        "\n"
        "Options, the default first:\n"
        "  portal=HOST[:PORT]        another way to the target, to fail over to; repeatable\n"
        "  mailbox=auto|off|LUN      find bass-target's mailbox, do without, or name it\n"
        "  absorb=auto|always|never  which files have their small writes held;\n"
        "  absorb=GLOB[:GLOB...]       or these always, and the others as with auto\n"
        "  overlay=on|off            off mounts the ext4 or XFS itself: no absorbing;\n"
        "  overlay=DIR[:DIR...]        or that, with the overlay on these directories\n"
        "  idmap=off|on              allow idmapped mounts of the overlay, for containers\n"
        "  prefetch=on|off           fetch the pages and directories that are about to be needed\n"
        "  barriers=on|off           sync in one round trip, with a mailbox and eBPF\n"
        "  bpf=on|off                send only the bytes that eBPF saw written\n"
        "  diff=on|off               send only what differs from the block cache\n"
        "  compress=on|off           compress batches with LZ4\n"
        "  dedup=on|off              send a copied block as a reference to its twin\n"
        "  cache=on|off              serve reads from the blocks that are in memory;\n"
        "  cache=DIR                   or also from a file in DIR, on a local disk\n"
        "  cache-size=SIZE           of that file; by default half of the free space,\n"
        "                              as far as memory allows\n"
        "  memory=256M               the bound on held, queued and cached data\n"
        "  max-age=5                 seconds that a write may stay only in memory\n"
        "  timeout=120|infinity      seconds that I/O waits for a lost target\n"
        "  credentials=FILE          CHAP: lines of username=, password=, and for mutual\n"
        "                              CHAP target-username= and target-password=\n"
        "  initiator-name=IQN        instead of this host's\n"
        "  ceph-conf=FILE            for rbd://: instead of /etc/ceph/ceph.conf\n"
        "  ceph-user=NAME            for rbd://: instead of admin; its key is in a keyring\n"
        "  partition=N, uuid=UUID    which file system on the LUN\n"
        "  device=NAME               in CONFIG, in place of a mount point: attach the LUN\n"
        "                              as /dev/bass/NAME, for LUKS and LVM\n"
        "  ro                        read-only\n"
        "  fs-options=OPTION,...     for the file system, such as noatime,discard;\n"
        "                              those of ext4 and XFS may also stand alone\n"
        "  takeover                  take the LUN from a host that has died, or mount\n"
        "                              it unprotected on a target without reservations\n"
        "  log-level=info|debug      debug logs each step of each request, and is slow\n"
        "  remount                   change ro, nosuid, nodev or noexec of MOUNTPOINT\n"
        "\n"
        "Examples:\n"
        "  bassctl mount iscsi://192.0.2.7/iqn.2016-10.com.example:data/1 /srv/data\n"
        "  bassctl mount rbd://volumes/data /srv/data -o ceph-user=db1\n"
        "  bassctl mount /etc/bass/data.conf\n"
        "  bassctl mount /var/lib/graphite /var/lib/graphite -o 'absorb=*.wsp,memory=1G'\n",
    .run = run,
};
