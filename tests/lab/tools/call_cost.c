/*
 * call_cost read|write FILE
 * Times cached calls of 100 bytes through any preloaded library, and past it. The two take turns
 * every few milliseconds, which shows a difference that is far below the noise between runs.
 */
#include <dlfcn.h>
#include <err.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/util.h"

#define TURNS 301
#define CALLS 2000
#define CALL_BYTES 100
#define PAGE_BYTES 4096

typedef ssize_t transfer(int fd, void *bytes, size_t length, off_t offset);

static double time_calls_us(transfer *call, int fd)
{
    char bytes[CALL_BYTES] = {0};
    uint64_t started_us = now_us();
    for (off_t page = 0; page < CALLS; page++)
        if (call(fd, bytes, sizeof bytes, page * PAGE_BYTES) != sizeof bytes)
            err(1, "a call");
    return (double)(now_us() - started_us) / CALLS;
}

static int compare(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static double median_of(double *values)
{
    qsort(values, TURNS, sizeof *values, compare);
    return values[TURNS / 2];
}

int main(int argc, char **argv)
{
    if (argc != 3)
        errx(2, "usage: call_cost read|write FILE");
    const char *name = strcmp(argv[1], "read") == 0 ? "pread" : "pwrite";
    transfer *own = dlsym(dlopen("libc.so.6", RTLD_NOW), name),
             *preloaded = dlsym(RTLD_DEFAULT, name);
    int fd = open(argv[2], O_RDWR);
    if (fd < 0)
        err(1, "%s", argv[2]);

    /* Nearly every program writes something, and a library may be cheaper until then. */
    printf("{");
    if (fflush(stdout) != 0 || write(STDOUT_FILENO, " ", 1) != 1)
        err(1, "the output");
    double own_us[TURNS], added_us[TURNS];
    for (int turn = 0; turn < TURNS; turn++) {
        own_us[turn] = time_calls_us(own, fd);
        added_us[turn] = time_calls_us(preloaded, fd) - own_us[turn];
    }
    printf("\"calls\": %d, \"own_us\": %f, \"added_us\": %f}\n", TURNS * CALLS, median_of(own_us),
           median_of(added_us));
    return 0;
}
