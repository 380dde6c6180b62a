#include <errno.h>
#include <glib.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/installed.h"
#include "common/log.h"
#include "common/ring.h"

/* As env(1) and the shells have them. */
#define EXIT_OWN_FAILURE 125
#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127

/* The loader splits LD_PRELOAD at these, and has no way to quote them. */
#define SEPARATORS ": "

static char *find_library(void)
{
    static const char *const places[] = {".", "../lib/bass", NULL};
    char *library = installed_find(RING_LIBRARY, places, R_OK);
    if (!library) {
        g_autofree char *here = installed_directory();
        log_error("cannot find " RING_LIBRARY " in %s or in %s/%s: install BASS again", here, here,
                  places[1]);
    }
    return library;
}

/* Last, so that other libraries still see each call; and once, also under another `bassctl run`. */
static void preload(const char *library)
{
    g_auto(GStrv) others = g_strsplit_set(getenv("LD_PRELOAD") ?: "", SEPARATORS, -1);
    g_autoptr(GString) list = g_string_new(NULL);
    for (char **other = others; *other; other++)
        if (**other && !g_str_has_suffix(*other, RING_LIBRARY))
            g_string_append_printf(list, "%s:", *other);
    setenv("LD_PRELOAD", g_string_append(list, library)->str, true);
}

static int run(int argc, char **argv)
{
    char **program = argv + 1;
    if (argc > 1 && strcmp(*program, "--") == 0)
        program++;
    else if (argc > 1 && **program == '-')
        return usage_error(&run_command, "unknown option %s", *program);
    if (!*program)
        return usage_error(&run_command, "name the PROGRAM to run");

    g_autofree char *library = find_library();
    if (!library)
        return EXIT_OWN_FAILURE;
    if (strpbrk(library, SEPARATORS)) {
        log_error("cannot preload %s: move BASS to a path without spaces and colons", library);
        return EXIT_OWN_FAILURE;
    }
    preload(library);
    execvp(*program, program);
    int status = errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
    log_error("cannot run %s: %m", *program);
    return status;
}

const struct command run_command = {
    .name = "run",
    .arguments = "[--] PROGRAM [ARG...]",
    .summary = "Run a program whose small writes need no system call",
    .details =
        "It preloads a library into PROGRAM and its children, and needs no root. Small\n"
        "overwrites of an absorbing file then go through a ring in shared memory, and syncs\n"
        "of one file share a flush. Other files and static programs are not affected.\n"
        "'bassctl stats --files' shows which files have a ring, and why the others have none.\n"
        "\n"
        "Example:\n"
        "  bassctl run mariadbd --datadir=/srv/data/mysql\n",
    .run = run,
    .becomes_program = true,
};
