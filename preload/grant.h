/* Getting, checking and giving up a descriptor's grant. All need its lock. */
#pragma once

#include "preload/descriptor.h"

/* Whether it has one, which is for the file that `fd` means now. */
bool grant_is_valid(struct descriptor *descriptor, int fd);

/* With a length, it gets one only if those bytes are held. */
bool grant_ask(struct descriptor *descriptor, int fd, uint64_t offset, uint32_t length);

/* Counts a read that the grant has made a request of, and gives that up after too many. */
void grant_note_cost(struct descriptor *descriptor, int fd);

/* For a descriptor that is being closed. bassd has the memory mapped too, and loses nothing. */
void grant_forget(struct descriptor *descriptor);
