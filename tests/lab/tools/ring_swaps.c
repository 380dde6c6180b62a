/*
 * ring_swaps CASE FILE OTHER
 * Gives a descriptor's number another file while the library of `bassctl run` is getting a ring
 * for FILE. Fails if a write has gone astray, or if OTHER has been harmed.
 */
#include <err.h>
#include <fcntl.h>
#include <glib.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define ROUNDS 400
#define NUMBER 50
#define STACK_BYTES (1 << 20)

static int file, other, redirected;
static _Atomic int round_begun, round_ended;

static void spin_for_up_to(int most_us)
{
    for (int64_t end_us = g_get_monotonic_time() + g_random_int_range(0, most_us);
         g_get_monotonic_time() < end_us;)
        ;
}

static void write_at_start(int fd, int value)
{
    if (pwrite(fd, &value, sizeof value, 0) != sizeof value)
        err(1, "pwrite");
}

/* Through the kernel's cache, and past the library. */
static void expect_at_start(int fd, int value)
{
    int found;
    if (syscall(SYS_pread64, fd, &found, sizeof found, 0) != sizeof found || found != value)
        errx(1, "descriptor %d does not have the write of %d", fd, value);
}

static void *swap_and_swap_back(void *unused)
{
    for (int round = 1; round <= ROUNDS; round_ended = round++) {
        while (round_begun < round)
            sched_yield();
        spin_for_up_to(100);
        dup2(other, NUMBER);
        spin_for_up_to(200);
        dup3(file, NUMBER, 0);
    }
    return unused;
}

/* Only the round's first write may go to either file. */
static void write_during_swaps(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, swap_and_swap_back, NULL);
    for (int round = 1; round <= ROUNDS; round++) {
        close(NUMBER);
        dup2(file, NUMBER);
        round_begun = round;
        write_at_start(NUMBER, 0);
        while (round_ended < round)
            sched_yield();
        syscall(SYS_pwrite64, other, &(int){-round}, sizeof(int), 0); /* opens any window */
        write_at_start(NUMBER, 0);
        write_at_start(NUMBER, round);
        expect_at_start(file, round);
        expect_at_start(other, -round);
    }
    pthread_join(thread, NULL);
}

/* The number is the lowest free one for a moment, so the ring's memfd can get it. */
static void *redirect(void *unused)
{
    while (round_begun < ROUNDS) {
        close(redirected);
        spin_for_up_to(20);
        if (dup2(other, redirected) < 0)
            err(1, "dup2");
        spin_for_up_to(200);
        if (fcntl(redirected, F_GETFD) != 0)
            errx(1, "the library has closed a descriptor of the program's");
    }
    return unused;
}

static void write_during_redirections(void)
{
    pthread_t thread;
    redirected = dup(other);
    pthread_create(&thread, NULL, redirect, NULL);
    for (; round_begun < ROUNDS; round_begun++) {
        close(NUMBER);
        dup2(file, NUMBER);
        write_at_start(NUMBER, 0);
    }
    pthread_join(thread, NULL);
}

static int write_under_the_same_number(void *unused)
{
    (void)unused;
    dup2(other, file);
    round_begun = 1;
    while (!round_ended)
        sched_yield();
    write_at_start(file, 2);
    return 0;
}

/* The child has the library's memory, and descriptors of its own. */
static void write_beside_clone(void)
{
    static _Alignas(16) char stack[STACK_BYTES];
    pid_t child = clone(write_under_the_same_number, stack + STACK_BYTES, CLONE_VM | SIGCHLD, NULL);
    if (child < 0)
        err(1, "clone");
    while (!round_begun)
        sched_yield();
    write_at_start(file, 1);
    round_ended = 1;
    waitpid(child, NULL, 0);
    expect_at_start(file, 1);
    expect_at_start(other, 2);
}

int main(int argc, char **argv)
{
    if (argc != 4 || (file = open(argv[2], O_RDWR)) < 0 || (other = open(argv[3], O_RDWR)) < 0)
        errx(2, "usage: ring_swaps swap|redirect|clone FILE OTHER");
    off_t size = lseek(other, 0, SEEK_END);
    if (strcmp(argv[1], "swap") == 0)
        write_during_swaps();
    else if (strcmp(argv[1], "redirect") == 0)
        write_during_redirections();
    else
        write_beside_clone();
    if (lseek(other, 0, SEEK_END) != size)
        errx(1, "the library has changed the size of %s", argv[3]);
    return 0;
}
