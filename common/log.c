#include "common/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/text.h"

bool log_debug_enabled;
static atomic_bool use_syslog;

void log_to_syslog(void)
{
    openlog(program_invocation_short_name, LOG_PID, LOG_DAEMON);
    use_syslog = true;
}

bool log_goes_to_syslog(void)
{
    return use_syslog;
}

/* Children inherit JOURNAL_STREAM, so it counts only if it names our own standard error. */
static bool stderr_is_journal(void)
{
    const char *stream = getenv("JOURNAL_STREAM");
    struct stat status;
    if (!stream || fstat(STDERR_FILENO, &status) < 0)
        return false;
    char ours[48];
    snprintf(ours, sizeof ours, "%llu:%llu", (unsigned long long)status.st_dev,
             (unsigned long long)status.st_ino);
    return strcmp(stream, ours) == 0;
}

void log_line(int priority, const char *format, ...)
{
    int saved = errno;
    char raw[1024], line[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(raw, sizeof raw, format, arguments);
    va_end(arguments);
    text_make_printable(line, sizeof line, raw);

    if (use_syslog)
        syslog(priority, "%s", line);
    else if (stderr_is_journal())
        fprintf(stderr, "<%d>%s\n", priority, line);
    else
        fprintf(stderr, "%s: %s\n", program_invocation_short_name, line);
    errno = saved;
}
