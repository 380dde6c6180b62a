#include "cli/command.h"

#include <glib.h>
#include <stdlib.h>

#include "common/log.h"

int report(const struct error *error)
{
    log_error("%s", error->text);
    return EXIT_FAILURE;
}

int usage_error(const struct command *command, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *problem = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    log_error("%s; usage: bassctl %s %s", problem, command->name, command->arguments);
    return EXIT_USAGE;
}
