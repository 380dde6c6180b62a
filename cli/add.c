#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "agent/config/source.h"
#include "agent/config/values.h"
#include "agent/mount/table.h"
#include "cli/arguments.h"
#include "cli/check.h"
#include "cli/config_text.h"
#include "cli/configured.h"
#include "cli/format.h"
#include "cli/launch.h"
#include "cli/mkfs.h"
#include "cli/unit.h"
#include "common/log.h"
#include "common/util.h"

struct addition {
    const char *name, *fs_type;
    const char *path;  /* of the configuration file */
    const char *draft; /* the same, under a name that no boot takes for a volume */
    struct options options;
};

static int refuse_clash(const struct addition *addition, struct error *error)
{
    if (g_file_test(addition->path, G_FILE_TEST_EXISTS | G_FILE_TEST_IS_SYMLINK))
        return fail(error, -EEXIST, "%s exists already: edit it, or choose another name",
                    addition->path);
    const struct options *options = &addition->options;
    g_autofree char *place = path_resolve(options->mountpoint);
    bool is_in_place = strcmp(place, options->source.text) == 0;
    g_autoptr(GPtrArray) taken = configured_mountpoints(!is_in_place);
    if (g_ptr_array_find_with_equal_func(taken, place, g_str_equal, NULL))
        return fail(error, -EEXIST, "%s is another volume's, in %s or in fstab", place,
                    config_directory());
    g_autoptr(GPtrArray) table = mount_table_read();
    if (!is_in_place && mount_table_at(table, place))
        return fail(error, -EBUSY, "%s is a mount point already, and its files would be hidden",
                    place);
    g_autofree char *other = configured_find_lun(&options->source);
    if (other && options->source.kind == SOURCE_RBD)
        return fail(error, -EEXIST,
                    "%s already has %s. If this is another cluster's, write %s yourself", other,
                    options->source.text, addition->path);
    if (other)
        return fail(
            error, -EEXIST,
            "%s already has LUN %d of %s. If this is another storage host's, write %s yourself",
            other, options->source.lun, options->source.target, addition->path);
    return units_are_in_use() ? unit_refuse_active(addition->name, error) : 0;
}

/* They end the step that is under way, if they come from the terminal, and then the command. */
static sigset_t interruptions(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGHUP);
    return signals;
}

static int check_interruption(void)
{
    sigset_t signals = interruptions();
    if (sigtimedwait(&signals, NULL, &(struct timespec){0}) < 0)
        return EXIT_SUCCESS;
    log_error("interrupted");
    return EXIT_FAILURE;
}

static int write_draft(const struct addition *addition, const char *text, struct error *error)
{
    g_autoptr(GError) problem = NULL;
    g_mkdir_with_parents(config_directory(), 0755);
    if (!g_file_set_contents_full(addition->draft, text, -1, G_FILE_SET_CONTENTS_DURABLE, 0644,
                                  &problem))
        return fail(error, -EIO, "%s", problem->message);
    return 0;
}

static int make_mountpoint(const struct options *options, struct error *error)
{
    bool is_needed =
        !*options->device_name && strcmp(options->mountpoint, options->source.text) != 0;
    if (is_needed && g_mkdir_with_parents(options->mountpoint, 0755) < 0)
        return fail_errno(error, "cannot make the mount point %s", options->mountpoint);
    return 0;
}

/* This and the next two report their own failures, and return the exit status. */
static int check_draft(const struct addition *addition)
{
    g_autoptr(json_object) findings = NULL;
    struct invocation invocation = {.config_path = addition->draft};
    int status = launch_daemon(invocation, NULL, "--check", &findings);
    g_autofree char *obstacle = status == 0 ? check_find_obstacle(findings) : NULL;
    if (obstacle)
        log_error("%s: %s", addition->options.source.text, obstacle);
    return obstacle ? EXIT_FAILURE : status;
}

static int start(const struct addition *addition)
{
    struct error error;
    if (units_are_in_use())
        return unit_start(addition->name, &addition->options, &error) < 0 ? report(&error) : 0;
    g_autoptr(json_object) status = NULL;
    return launch_daemon((struct invocation){.config_path = addition->path}, NULL, NULL, &status);
}

static int install_and_start(const struct addition *addition)
{
    struct error error;
    if (renameat2(AT_FDCWD, addition->draft, AT_FDCWD, addition->path, RENAME_NOREPLACE) < 0) {
        error_set_errno(&error, "cannot make %s", addition->path);
        return report(&error);
    }
    int status = start(addition);
    if (status != 0)
        unlink(addition->path);
    AUTO_CLOSE int directory_fd = open(config_directory(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (directory_fd >= 0)
        fsync(directory_fd);
    return status;
}

static void print_outcome(const struct addition *addition)
{
    const struct options *options = &addition->options;
    print_text(options->mountpoint);
    const char *at_boot = !units_are_in_use() ? ". No systemd will start it at boot"
                          : units_start_at_boot()
                              ? ", and will be at each boot"
                              : ". To have that at each boot, run 'systemctl enable bass'";
    printf(" is %s, as %s says%s.\n", *options->device_name ? "attached" : "mounted",
           addition->path, at_boot);
}

static int add(const struct addition *addition, struct invocation invocation, char **lists)
{
    struct error error;
    if (geteuid() != 0) {
        log_error("this needs root: use sudo");
        return EXIT_FAILURE;
    }
    sigset_t signals = interruptions();
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    g_autofree char *text = NULL;
    if (config_text(&addition->options, invocation.list, &text, &error) < 0 ||
        refuse_clash(addition, &error) < 0 || make_mountpoint(&addition->options, &error) < 0 ||
        write_draft(addition, text, &error) < 0)
        return report(&error);

    int status = addition->fs_type ? mkfs_on_blank(invocation.source, lists, addition->fs_type) : 0;
    bool has_made_fs = addition->fs_type && status == 0;
    status = status ?: check_draft(addition) ?: check_interruption() ?: install_and_start(addition);
    unlink(addition->draft);
    if (status == 0)
        print_outcome(addition);
    else if (has_made_fs)
        log_info("the LUN has its %s now: leave out --mkfs when you try again", addition->fs_type);
    return status;
}

/* What is wrong with the arguments together, or NULL. */
static const char *find_conflict(const struct addition *addition)
{
    const struct options *options = &addition->options;
    if (options->takeover)
        return "with takeover, each boot would take the LUN from whoever has it: clear a dead "
               "host's reservation with 'bassctl attach' and 'bassctl detach' first";
    if (!addition->fs_type)
        return NULL;
    if (strcmp(addition->fs_type, "ext4") != 0 && strcmp(addition->fs_type, "xfs") != 0)
        return "--mkfs takes ext4 or xfs";
    if (options->source.kind == SOURCE_DIRECTORY)
        return "--mkfs applies to an iscsi:// or rbd:// source, not to a directory";
    return options->read_only || *options->uuid ? "--mkfs does not go with ro or uuid" : NULL;
}

static int run(int argc, char **argv)
{
    g_auto(GStrv) lists = NULL;
    g_autofree char *fs_type = NULL;
    const GOptionEntry flags[] = {
        {"options", 'o', 0, G_OPTION_ARG_FILENAME_ARRAY, &lists, NULL, NULL},
        {"mkfs", 0, 0, G_OPTION_ARG_STRING, &fs_type, NULL, NULL},
        {0},
    };
    if (!parse_arguments(&add_command, flags, 2, 3, &argc, argv))
        return EXIT_USAGE;
    const char *name = argv[1], *source = argv[2];
    if (!is_plain_name(name))
        return usage_error(&add_command, "NAME comes first, and is " PLAIN_NAME_RULE);

    bool is_lun = source_is_url(source), is_device = is_lun && argc == 3;
    g_autofree char *given = g_strjoinv(",", lists ?: (char *[]){NULL});
    g_autofree char *list = is_device ? g_strdup_printf("device=%s,%s", name, given) : NULL;
    g_autofree char *directory = is_lun ? NULL : path_resolve(source);
    g_autofree char *mountpoint = is_device ? NULL : path_resolve(argv[argc - 1]);
    struct invocation invocation = {
        .source = directory ?: source, .mountpoint = mountpoint, .list = list ?: given};

    g_autofree char *path = g_strdup_printf("%s/%s.conf", config_directory(), name);
    g_autofree char *draft = g_strdup_printf("%s.%d", path, getpid());
    g_autofree struct addition *addition = g_new(struct addition, 1);
    *addition = (struct addition){.name = name, .fs_type = fs_type, .path = path, .draft = draft};
    struct error error;
    if (options_load(&invocation, &addition->options, &error) < 0) {
        report(&error);
        return EXIT_USAGE;
    }
    const char *conflict = find_conflict(addition);
    return conflict ? usage_error(&add_command, "%s", conflict) : add(addition, invocation, lists);
}

const struct command add_command = {
    .name = "add",
    .arguments = "NAME SOURCE [MOUNTPOINT] [--mkfs TYPE] [-o OPTION,...]",
    .summary = "Set up a volume: check it, write its configuration, and start it",
    .details =
        "It writes /etc/bass/NAME.conf, makes MOUNTPOINT and starts bass@NAME.service. If a\n"
        "step fails, no configuration is left. The options are those of mount.\n"
        "\n"
        "Without MOUNTPOINT, a LUN becomes the block device /dev/bass/NAME, for LUKS or LVM,\n"
        "and a directory is mounted over itself.\n"
        "\n"
        "  --mkfs TYPE  First make a file system, ext4 or xfs. This erases the LUN, and is\n"
        "               refused unless the LUN is blank.\n"
        "\n"
        "Examples:\n"
        "  bassctl add data iscsi://192.0.2.7/iqn.2016-10.com.example:data/1 /srv/data\n"
        "  bassctl add disk /srv/disk\n",
    .run = run,
};
