/*
 * without FEATURE[,FEATURE] COMMAND...
 * Runs the command, and all that it starts, on a kernel that seems to lack the features: the
 * system calls fail as they do on an old one. The features are passthrough, cachestat, aio,
 * fadvise and fuseblk. For io_uring it is killed, as by a unit's SystemCallFilter=~@aio.
 */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define CACHESTAT 451
#define FUSE_BACKING_OPEN 0x4010e501

/* With a `command`, catches only the calls that have it as their second argument. */
static int filter(unsigned call, unsigned command, unsigned action)
{
    unsigned low_half = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? 4 : 0;
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, command ? 0 : 2, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1]) + low_half),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, command, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, action),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof steps / sizeof *steps, steps};
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}

static int refuse(unsigned call, unsigned command, int error)
{
    return filter(call, command, SECCOMP_RET_ERRNO | error);
}

static int take_away(const char *feature)
{
    if (strcmp(feature, "passthrough") == 0)
        return refuse(SYS_ioctl, FUSE_BACKING_OPEN, ENOTTY);
    if (strcmp(feature, "cachestat") == 0)
        return refuse(CACHESTAT, 0, ENOSYS);
    if (strcmp(feature, "aio") == 0)
        return refuse(SYS_io_setup, 0, ENOSYS);
    if (strcmp(feature, "fadvise") == 0)
        return refuse(SYS_fadvise64, 0, ENOSYS);
    /* Memory is what backs the loop device that the overlay names. */
    if (strcmp(feature, "fuseblk") == 0)
        return refuse(SYS_memfd_create, 0, ENOSYS);
    if (strcmp(feature, "io_uring") == 0)
        return filter(SYS_io_uring_enter, 0, SECCOMP_RET_KILL_PROCESS);
    errno = EINVAL;
    return -1;
}

int main(int argc, char **argv)
{
    if (argc < 3) {
        fputs(
            "usage: without passthrough|cachestat|aio|fadvise|fuseblk|io_uring[,...] COMMAND...\n",
            stderr);
        return 2;
    }
    for (const char *feature; (feature = strsep(&argv[1], ","));) {
        if (take_away(feature) < 0) {
            perror(feature);
            return 1;
        }
    }
    execvp(argv[2], argv + 2);
    perror(argv[2]);
    return 1;
}
