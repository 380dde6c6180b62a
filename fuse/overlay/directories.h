/* Opening, listing and syncing directories. */
#pragma once

#include "fuse/overlay/state.h"

void directories_add_operations(struct fuse_lowlevel_ops *operations);

/* The table of open directories. */
struct directories *directories_new(void);

/* Closes those that the kernel did not. Call it after the workers have stopped. */
void directories_free(struct directories *table);

/* For a restart. A listing goes on from the cookie that the kernel has, as after a seekdir(3). */
void directories_save(struct directories *table, struct parcel *parcel);
void directories_restore(struct directories *table, struct nodes *nodes, struct parcel *parcel);
