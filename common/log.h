/* One line per event, on standard error; with its priority where that is the journal. */
#pragma once

#include <stdbool.h>
#include <syslog.h>

/* Sends later lines to the system log, for a daemon that has left its terminal. */
void log_to_syslog(void);
bool log_goes_to_syslog(void);

void log_line(int priority, const char *format, ...) __attribute__((format(printf, 2, 3)));

#define log_error(...) log_line(LOG_ERR, __VA_ARGS__)
#define log_warning(...) log_line(LOG_WARNING, __VA_ARGS__)
#define log_info(...) log_line(LOG_INFO, __VA_ARGS__)

/* Set before any thread starts. Without it, a debug line costs one branch. */
extern bool log_debug_enabled;

/* A step in the life of one request, as "part: what happened". Never the data itself. */
#define log_debug(...) (log_debug_enabled ? log_line(LOG_DEBUG, __VA_ARGS__) : (void)0)
