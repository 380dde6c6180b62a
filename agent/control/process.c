#include "agent/control/process.h"

#include <glib.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/util.h"

/* In /proc/PID/stat, counted from the bracket that ends the program's name. */
#define START_TIME_FIELD 20

struct process process_identify(pid_t pid)
{
    struct process process = {.pid = pid};
    g_autofree char *path = g_strdup_printf("/proc/%d/stat", pid), *text = NULL;
    if (g_file_get_contents(path, &text, NULL, NULL) && strrchr(text, ')')) {
        g_auto(GStrv) fields = g_strsplit(strrchr(text, ')'), " ", -1);
        if (g_strv_length(fields) > START_TIME_FIELD)
            process.start_ticks = g_ascii_strtoull(fields[START_TIME_FIELD], NULL, 10);
    }
    struct stat status;
    if (stat("/proc/self/ns/pid", &status) == 0)
        process.pid_namespace = status.st_ino;
    return process;
}

int process_open(const struct process *process)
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
