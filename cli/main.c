/* bassctl: finds the command, and gives help. */
#include <glib.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/command.h"
#include "cli/waiting.h"
#include "common/log.h"

static const struct command *const commands[] = {
    &mount_command,   &umount_command, &flush_command,    &status_command, &stats_command,
    &check_command,   &attach_command, &detach_command,   &freeze_command, &thaw_command,
    &grow_command,    &probe_command,  &discover_command, &cache_command,  &add_command,
    &restart_command, &set_command,    &reload_command,   &run_command,
};

static void print_overview(FILE *stream)
{
    fputs("Usage: bassctl COMMAND [ARGUMENT...]\n\n"
          "BASS makes small writes to network block storage fast.\n\n"
          "Commands:\n",
          stream);
    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++)
        fprintf(stream, "  %-9s %s\n", commands[i]->name, commands[i]->summary);
    fputs("\nExample:\n"
          "  bassctl mount iscsi://192.0.2.7/iqn.2016-10.com.example:data/1 /srv/data\n"
          "  bassctl status /srv/data\n"
          "  bassctl umount /srv/data\n\n"
          "'bassctl help COMMAND' tells more, and 'bassctl --version' gives the version.\n",
          stream);
}

static const struct command *find_command(const char *name)
{
    if (strcmp(name, "unmount") == 0)
        return &umount_command;
    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++)
        if (strcmp(name, commands[i]->name) == 0)
            return commands[i];
    log_error("unknown command '%.*s': 'bassctl help' lists them", (int)strcspn(name, ":="), name);
    return NULL;
}

static bool is_help_flag(const char *argument)
{
    return strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0;
}

static bool has_help_flag(char **argv)
{
    for (; *argv && strcmp(*argv, "--") != 0; argv++)
        if (is_help_flag(*argv))
            return true;
    return false;
}

static int dispatch(int argc, char **argv)
{
    if (argc == 0) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    if (g_strv_contains((const char *[]){"--version", "-V", "version", NULL}, argv[0])) {
        puts("bassctl " BASS_VERSION);
        return EXIT_SUCCESS;
    }
    bool help = strcmp(argv[0], "help") == 0 || is_help_flag(argv[0]);
    if (help && (argc == 1 || is_help_flag(argv[1]))) {
        print_overview(stdout);
        return EXIT_SUCCESS;
    }

    const struct command *command = find_command(argv[help]);
    if (!command)
        return EXIT_USAGE;
    if (command->becomes_program && !help && !(argc > 1 && is_help_flag(argv[1])))
        return command->run(argc, argv);
    if (!has_help_flag(argv) && !help) {
        waiting_start();
        int status = command->run(argc, argv);
        waiting_end();
        return status;
    }
    printf("Usage: bassctl %s %s\n\n%s.\n\n%s", command->name, command->arguments, command->summary,
           command->details);
    return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    int status = dispatch(argc - 1, argv + 1);
    if (fflush(stdout) == 0 && !ferror(stdout))
        return status;
    log_error("cannot write the output: %m");
    return EXIT_FAILURE;
}
