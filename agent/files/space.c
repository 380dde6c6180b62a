#include "agent/files/space.h"

#include <errno.h>
#include <glib.h>
#include <sys/quota.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/files/ranges.h"
#include "common/util.h"

#define RECENT_US (50 * US_PER_MS)

/* Left for what other writers take before the next look: a share of the whole, within bounds. */
#define MARGIN_SHARE 16
#define MIN_MARGIN (16 * MIB)
#define MAX_MARGIN (2048 * MIB)

/* 4 PiB. A program may ask for any length, and the sum of the claims must not wrap. */
#define MAX_CLAIM_BLOCKS (UINT64_C(1) << 40)

#define QUOTA_TYPES 3 /* user, group and project */

static bool quotas_may_be_on(int fd)
{
    struct if_dqinfo info;
    /* Before Linux 5.14 there is no way to ask by descriptor; a kernel without quotas is alike. */
    if (syscall(SYS_quotactl_fd, -1, QCMD((unsigned)Q_GETINFO, 0U), 0, &info) < 0 && errno != EBADF)
        return errno != ENOSYS || access("/proc/sys/fs/quota", F_OK) == 0;

    for (unsigned type = 0; type < QUOTA_TYPES; type++)
        if (syscall(SYS_quotactl_fd, fd, QCMD((unsigned)Q_GETINFO, type), 0, &info) == 0)
            return true;
    return false;
}

static uint64_t count_spare_blocks(const struct statvfs *usage)
{
    uint64_t size = usage->f_blocks * usage->f_frsize;
    uint64_t margin = CLAMP(size / MARGIN_SHARE, MIN_MARGIN, MAX_MARGIN);
    uint64_t available = usage->f_bavail * usage->f_frsize;
    return available > margin ? (available - margin) / MAX(usage->f_bsize, RANGE_PAGE_SIZE) : 0;
}

static bool is_recent(const struct space *space, uint64_t now)
{
    return now < space->measured_us + RECENT_US;
}

void space_measure(struct space *space, uint64_t now)
{
    if (is_recent(space, now))
        return;
    struct statvfs usage;
    uint64_t charged = space->charged;
    bool known = fstatvfs(space->fd, &usage) == 0;
    space->charge_limit = charged + (known ? count_spare_blocks(&usage) : 0);
    space->forbids_delay = !known || usage.f_flag & (ST_SYNCHRONOUS | ST_RDONLY);
    space->has_quotas = quotas_may_be_on(space->fd);
    space->measured_us = now;
}

void space_charge(struct space *space, uint64_t blocks)
{
    space->charged += blocks;
}

struct space_claim space_claim(struct space *space, uint64_t bytes)
{
    struct space_claim claim = {space, MIN(bytes / RANGE_PAGE_SIZE + 1, MAX_CLAIM_BLOCKS)};
    space->claimed += claim.blocks;
    return claim;
}

void space_end_claim(const struct space_claim *claim)
{
    space_charge(claim->space, claim->blocks);
    claim->space->claimed -= claim->blocks;
}

/* Claims are read first, so one that ends meanwhile counts twice and not never. */
uint64_t space_spare_blocks(const struct space *space)
{
    uint64_t claimed = space->claimed, limit = space->charge_limit;
    int64_t spare = (int64_t)(limit - space->charged - claimed);
    return MAX(spare, 0);
}

bool space_is_ample(const struct space *space, uint64_t ranges, uint64_t now)
{
    return is_recent(space, now) && !space->has_quotas && ranges < space_spare_blocks(space);
}
