/* Naming a process safely from outside, when its number may have been given to another since. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct process {
    pid_t pid;
    uint64_t start_ticks;
    uint64_t pid_namespace;
};

struct process process_identify(pid_t pid);

/* Returns whether it has ended, or cannot be seen from here. */
bool process_wait(const struct process *process, uint64_t deadline_us);
void process_kill(const struct process *process);

/* By a signal such as SIGSTOP. */
bool process_is_stopped(const struct process *process);

/* Says, for an operator, that the process of this name does not respond. The caller frees it. */
char *process_describe_silence(const struct process *process, const char *name);

/* Its main thread has ended. Others may be stuck in the kernel, and keep its files open. */
bool process_is_dying(const struct process *process);
