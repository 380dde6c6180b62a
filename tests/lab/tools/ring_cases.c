/*
 * ring_cases CASE FILE
 * What a program under `bassctl run` can do that Python cannot. tests/integration/test_ring.py
 * says what each case must leave in FILE.
 */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define RECORDS 32768
#define THREADS 8
#define SIGNALS 200
#define ROTATIONS 1000
#define WRITES_WITHOUT_CALLS 100

static int file;
static const char *path;

static void require(bool condition, const char *what)
{
    if (!condition) {
        fprintf(stderr, "ring_cases: %s: %s\n", what, strerror(errno));
        _exit(1);
    }
}

/* Each record is its own number, at its own place. */
static void write_record(int fd, uint64_t number)
{
    require(pwrite(fd, &number, sizeof number, number * sizeof number) == sizeof number, "pwrite");
}

static volatile sig_atomic_t signals;

static void interrupt_often(void (*handler)(int number))
{
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_RESTART}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL);
}

static void write_odd_record(int number)
{
    (void)number;
    int saved_errno = errno;
    if (signals < SIGNALS)
        write_record(file, 2 * signals++ + 1);
    errno = saved_errno;
}

static void write_from_signal_handlers(void)
{
    interrupt_often(write_odd_record);
    while (signals < SIGNALS)
        for (int even = 0; even < 2 * SIGNALS; even += 2)
            write_record(file, even);
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
}

static void *write_share(void *first)
{
    for (uint64_t number = (uintptr_t)first, found; number < RECORDS; number += THREADS) {
        write_record(file, number);
        if (number % 5 == 0)
            require(pread(file, &found, sizeof found, number * sizeof found) == sizeof found &&
                        found == number,
                    "read back");
    }
    return NULL;
}

static void write_from_threads(void)
{
    pthread_t threads[THREADS];
    for (uintptr_t i = 0; i < THREADS; i++)
        require(pthread_create(&threads[i], NULL, write_share, (void *)i) == 0, "pthread_create");
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

static int rotated, elsewhere;
static _Atomic int rotations;

static void rotate(int number)
{
    (void)number;
    dup2(rotations++ % 2 ? file : elsewhere, rotated);
}

static void *rotate_in_thread(void *unused)
{
    while (rotations < ROTATIONS) {
        g_usleep(100);
        rotate(0);
    }
    return unused;
}

/* Returns how many records lie before the position. */
static uint64_t count_ascending(int fd)
{
    uint64_t count = lseek(fd, 0, SEEK_CUR) / sizeof count;
    for (uint64_t i = 0, last = 0, found; i < count; i++, last = found)
        require(pread(fd, &found, sizeof found, i * sizeof found) > 0 && found > last, "the order");
    return count;
}

/* Each record lands in one of the two files, right behind the last one there. */
static void write_while_rotating(void)
{
    uint64_t number = 1;
    for (; rotations < ROTATIONS && number <= RECORDS; number++)
        require(write(rotated, &number, sizeof number) == sizeof number, "write");
    rotations = ROTATIONS;
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    require(count_ascending(file) + count_ascending(elsewhere) == number - 1, "the count");
}

static void prepare_rotation(void)
{
    require((elsewhere = memfd_create("elsewhere", 0)) >= 0 && (rotated = dup(file)) >= 0, "dup");
}

static void rotate_by_signal(void)
{
    prepare_rotation();
    interrupt_often(rotate);
    write_while_rotating();
}

static void rotate_by_thread(void)
{
    pthread_t thread;
    prepare_rotation();
    require(pthread_create(&thread, NULL, rotate_in_thread, NULL) == 0, "pthread_create");
    write_while_rotating();
    pthread_join(thread, NULL);
}

static void *write_once_cancelled(void *unused)
{
    pthread_cancel(pthread_self());
    write_record(file, RECORDS);
    return unused;
}

static void cancel_a_writer(void)
{
    pthread_t thread;
    void *outcome;
    write_record(file, 0);
    require(pthread_create(&thread, NULL, write_once_cancelled, NULL) == 0, "pthread_create");
    require(pthread_join(thread, &outcome) == 0 && outcome == PTHREAD_CANCELED, "cancellation");
    write_record(file, 1);
}

/* The child gets a ring, in memory that it shares, under a number that means another file to us. */
static void write_from_vfork(void)
{
    g_autofree char *other_path = g_strconcat(path, ".other", NULL);
    int other = open(other_path, O_RDWR | O_CREAT, 0600), status;
    require(other >= 0, other_path);
    /* NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
    pid_t child = vfork();
    if (child == 0) {
        dup2(file, other);
        for (int number = 0; number < 3; number++)
            write_record(other, number);
        execlp("sleep", "sleep", "60", NULL);
        _exit(1);
    }
    /* NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
    write_record(other, 3);
    require(kill(child, SIGKILL) == 0 && waitpid(child, &status, 0) == child, "vfork");
}

/* From then on, any system call but these two kills the process. */
static void allow_only(int (*control)(int option, ...), unsigned call)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {G_N_ELEMENTS(steps), steps};
    require(control(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0, "seccomp");
}

/* Not through _exit(), before which a sanitizer would make calls of its own. */
static void write_records_and_exit(void)
{
    for (int number = 0; number < WRITES_WITHOUT_CALLS; number++)
        write_record(file, number);
    syscall(SYS_exit_group, 0);
}

static void write_without_system_calls(void)
{
    write_record(file, 0);
    write_record(file, 0);
    allow_only(dlsym(dlopen("libc.so.6", RTLD_NOW), "prctl"), SYS_exit_group);
    write_records_and_exit();
}

static void write_in_own_sandbox(void)
{
    allow_only(prctl, SYS_pwrite64);
    write_records_and_exit();
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {
        {"signals", write_from_signal_handlers},  {"threads", write_from_threads},
        {"cancellation", cancel_a_writer},        {"vfork", write_from_vfork},
        {"no-calls", write_without_system_calls}, {"sandbox", write_in_own_sandbox},
        {"signal-rotation", rotate_by_signal},    {"thread-rotation", rotate_by_thread},
    };
    for (size_t i = 0; argc == 3 && i < G_N_ELEMENTS(cases); i++) {
        if (strcmp(argv[1], cases[i].name) == 0) {
            path = argv[2];
            require((file = open(path, O_RDWR)) >= 0, path);
            cases[i].run();
            return 0;
        }
    }
    fputs("usage: ring_cases CASE FILE\n", stderr);
    return 2;
}
