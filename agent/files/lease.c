#include "agent/files/lease.h"

#include <assert.h>
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

/* Unlike the default, SIGIO, it kills no process that has not blocked it. */
#define RECALL_SIGNAL SIGURG

/* Of the whole process, as the signal is. */
static _Atomic uint64_t recalls;

static sigset_t recall_signals(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, RECALL_SIGNAL);
    return signals;
}

void leases_prepare(void)
{
    sigset_t signals = recall_signals();
    sigprocmask(SIG_BLOCK, &signals, NULL);
}

bool leases_poll(void)
{
    sigset_t signals = recall_signals();
    bool found = sigtimedwait(&signals, NULL, &(struct timespec){0}) > 0;
    recalls += found;
    return found;
}

/* The kernel forgets the owner and the signal with each lease. Left alone, it signals nobody. */
static bool take(int fd)
{
    return fcntl(fd, F_SETOWN, getpid()) == 0 && fcntl(fd, F_SETSIG, RECALL_SIGNAL) == 0 &&
           fcntl(fd, F_SETLEASE, F_WRLCK) == 0;
}

bool lease_claim(struct lease *lease, int fd)
{
    if (!lease->taken) {
        lease->recalls_seen = recalls;
        lease->taken = take(fd);
    }
    bool granted = lease->taken && !lease->recalled;
    lease->claims += granted;
    return granted;
}

void lease_unclaim(struct lease *lease)
{
    assert(lease->claims > 0);
    lease->claims--;
}

void lease_release(struct lease *lease, int fd)
{
    if (!lease->taken || lease->claims > 0)
        return;
    fcntl(fd, F_SETLEASE, F_UNLCK);
    *lease = (struct lease){0};
}

bool lease_is_recalled(struct lease *lease, int fd)
{
    uint64_t count = recalls;
    if (lease->taken && lease->recalls_seen != count)
        lease->recalled |= !lease_is_intact(fd);
    lease->recalls_seen = count;
    return lease->recalled;
}

bool lease_is_intact(int fd)
{
    return fcntl(fd, F_GETLEASE) == F_WRLCK;
}
