#include "agent/files/budget.h"

#include <assert.h>

#include "agent/files/ranges.h"

/* A file that holds this much fills whole batches. */
#define FILE_DUE_MEMORY (1 * MIB)

/* Only a drain shows whether overwrites have begun to become patches, and so need pacing. */
#define FILE_DUE_UNPACED 256

/* The volume's queue takes half a second of patches by itself, so less cannot be kept to. */
#define MIN_PACING_US US_PER_SECOND

/* What all drains together hand to the volume at once. A sync waits for it, after the queue. */
#define PORTION_US (US_PER_SECOND / 8)

#define PROMISED_SHARE 4

static uint64_t memory_of(const struct load *load)
{
    return load->bytes + load->ranges * RANGE_OVERHEAD;
}

uint64_t budget_cost(uint64_t length)
{
    if (length == 0)
        return 0;
    return memory_of(&(struct load){.bytes = length, .ranges = length / RANGE_PAGE_SIZE + 2});
}

bool budget_has_memory(const struct budget *budget)
{
    uint64_t used = memory_of(&budget->held) + budget->reserved_bytes;
    return used == 0 || used + budget_cost(BUDGET_MAX_WRITE) <= budget->memory_bytes;
}

/* At least one. In floating point, since max-age may be centuries. */
static uint64_t patches_in(const struct budget *budget, uint64_t duration_us)
{
    double patches = (double)budget->patch_rate * (double)duration_us / US_PER_SECOND;
    return (uint64_t)CLAMP(patches, 1, (double)UINT32_MAX);
}

/* Whether the target needs at least max-age, divided by `parts`, for the patches that are held. */
static bool is_behind(const struct budget *budget, unsigned parts)
{
    uint64_t allowed_us = MAX(budget->max_age_us, MIN_PACING_US) / parts;
    return budget->patch_rate > 0 && budget->held.patches >= patches_in(budget, allowed_us);
}

/*
 * A drain sweeps a file once, and takes along what is written ahead of it: about twice what was
 * held when it began. So a steady writer stops at half of max-age. The other half is for files
 * that hold little, so that they need not wait for that writer's backlog.
 */
static bool must_be_paced(const struct budget *budget, const struct load *file)
{
    bool holds_little = !file || file->patches < patches_in(budget, PORTION_US);
    return is_behind(budget, holds_little ? 1 : 2);
}

enum admission budget_admit(const struct budget *budget, const struct load *file, bool may_patch)
{
    if (!budget_has_memory(budget) || (!file && budget->files >= budget->max_files))
        return ADMIT_AFTER_MEMORY;
    return may_patch && must_be_paced(budget, file) ? ADMIT_AFTER_PACING : ADMIT_NOW;
}

bool budget_is_pressed(const struct budget *budget)
{
    /* An eighth of max-age is what the schedule leaves for the drain of a file that is ripe. */
    uint64_t used = memory_of(&budget->held);
    return used >= budget->memory_bytes / 2 ||
           used + budget_cost(BUDGET_MAX_WRITE) > budget->memory_bytes ||
           budget->files >= budget->max_files || is_behind(budget, 8);
}

bool budget_is_due(const struct load *file)
{
    return memory_of(file) >= FILE_DUE_MEMORY || file->unpaced >= FILE_DUE_UNPACED;
}

uint64_t budget_portion(const struct budget *budget, const struct load *file, unsigned drains)
{
    assert(drains > 0);
    if (budget->patch_rate == 0 || file->patches == 0)
        return UINT64_MAX;
    return patches_in(budget, PORTION_US / drains);
}

uint64_t budget_promise(const struct budget *budget, unsigned promises)
{
    assert(promises > 0);
    if (promises * budget_cost(BUDGET_MAX_WRITE) > budget->memory_bytes / PROMISED_SHARE)
        return 0;
    return budget->patch_rate > 0 ? patches_in(budget, PORTION_US / promises) : UINT32_MAX;
}

bool budget_delays_syncs(const struct budget *budget, const struct load *file)
{
    return budget->patch_rate > 0 && file->patches > 0 &&
           budget->held.patches > patches_in(budget, PORTION_US);
}
