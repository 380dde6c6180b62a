#include "agent/control/process.h"

#include <glib.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/util.h"

/* In /proc/PID/stat, counted from the bracket that ends the program's name. */
#define STATE_FIELD 1
#define START_TIME_FIELD 20

static char *stat_field(pid_t pid, unsigned index)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/stat", pid), *text = NULL;
    if (!g_file_get_contents(path, &text, NULL, NULL) || !strrchr(text, ')'))
        return g_strdup("");
    g_auto(GStrv) fields = g_strsplit(strrchr(text, ')'), " ", -1);
    return g_strdup(index < g_strv_length(fields) ? fields[index] : "");
}

struct process process_identify(pid_t pid)
{
    g_autofree char *start = stat_field(pid, START_TIME_FIELD);
    struct process process = {.pid = pid, .start_ticks = g_ascii_strtoull(start, NULL, 10)};
    struct stat status;
    if (stat("/proc/self/ns/pid", &status) == 0)
        process.pid_namespace = status.st_ino;
    return process;
}

/* A pidfd; negative if the process has gone or is in another PID namespace. */
static int process_open(const struct process *process)
{
    if (process->pid <= 0 || process->start_ticks == 0)
        return -1;
    AUTO_CLOSE int fd = (int)syscall(SYS_pidfd_open, process->pid, 0);
    struct process now = process_identify(process->pid);
    bool same =
        now.start_ticks == process->start_ticks && now.pid_namespace == process->pid_namespace;
    return same ? take_fd(&fd) : -1;
}

bool process_wait(const struct process *process, uint64_t deadline_us)
{
    AUTO_CLOSE int fd = process_open(process);
    return fd < 0 || poll_until(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, deadline_us) > 0;
}

void process_kill(const struct process *process)
{
    AUTO_CLOSE int fd = process_open(process);
    if (fd >= 0)
        syscall(SYS_pidfd_send_signal, fd, SIGKILL, NULL, 0);
}

/* `letter` is as ps(1) shows it. */
static bool is_in_state(const struct process *process, char letter)
{
    AUTO_CLOSE int fd = process_open(process);
    g_autofree char *state = stat_field(process->pid, STATE_FIELD);
    return fd >= 0 && *state == letter;
}

bool process_is_stopped(const struct process *process)
{
    return is_in_state(process, 'T');
}

char *process_describe_silence(const struct process *process, const char *name)
{
    if (process_is_stopped(process))
        return g_strdup_printf("%s is stopped: 'kill -CONT %d' continues it", name, process->pid);
    return g_strdup_printf("%s does not answer (pid %d)", name, process->pid);
}

bool process_is_dying(const struct process *process)
{
    return is_in_state(process, 'Z');
}
