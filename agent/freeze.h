/* Holding a mount still for a snapshot. For the main thread, except where a call says otherwise. */
#pragma once

#include "agent/control/registry.h"
#include "agent/visible.h"

struct freeze;

/* All of it must outlive the freeze. */
struct freeze_config {
    const struct slot *slot;
    const struct record *record; /* as it is while nothing is frozen */
    struct stats *stats;
    struct volume_client *volume; /* NULL over a directory */
    struct file_system *fs;
    struct visible *visible;
};

enum freeze_state {
    FREEZE_OFF,
    FREEZE_ON,
    FREEZE_EXPIRED, /* thawed at its time limit, which no caller has been told yet */
};

struct freeze *freeze_new(const struct freeze_config *config);
void freeze_free(struct freeze *freeze);

/* From any thread. */
enum freeze_state freeze_state(const struct freeze *freeze);

/* The limit runs from this call, as the writers' wait does. UINT64_MAX sets none. */
int freeze_begin(struct freeze *freeze, uint64_t limit_us, struct error *error);

/* For whoever took the snapshot: returns -ETIME if the freeze had ended by itself. */
int freeze_end(struct freeze *freeze, struct error *error);

/* Thaws if it is frozen, for a caller that took no snapshot. */
int freeze_cancel(struct freeze *freeze, struct error *error);

/* Thaws if the time limit has passed. Returns when to call again, or UINT64_MAX. */
uint64_t freeze_enforce_limit(struct freeze *freeze);

/* For a restart, which no freeze may be under way for. One that has expired is still to be told. */
void freeze_offer(const struct freeze *freeze, struct parcel *offer);
void freeze_inherit(struct freeze *freeze, struct parcel *offer);
