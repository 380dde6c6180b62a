/* Looking up, making and removing names. */
#pragma once

#include "fuse/overlay/state.h"

void names_add_operations(struct fuse_lowlevel_ops *operations);

/* Describes a child that is in use, and counts the reference that the kernel gets with it. */
int names_make_entry(struct overlay *overlay, struct node *parent, const char *name,
                     struct node *child, struct fuse_entry_param *entry);

/* The same by name. */
int names_look_up(struct overlay *overlay, struct node *parent, const char *name,
                  struct fuse_entry_param *entry);

/* Takes back the reference of an entry that did not reach the kernel. */
void names_withdraw(struct overlay *overlay, const struct fuse_entry_param *entry);

/* Makes what this thread creates next belong to the caller, with the caller's umask. */
int names_create_as_caller(fuse_req_t request);
