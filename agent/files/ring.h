/*
 * bassd's side of one file's ring. Each state needs the one before it:
 *
 *   attached   the memory of one program is mapped
 *   granted    the kernel caches none of the file's pages, so nobody can see it without a request
 *   open       the absorber has promised room, and the program commits writes without asking
 *
 * Calls may come from any thread, do no I/O, and never wait for the program. The ring's lock nests
 * inside a node's and inside that of rings.h, and outside of the held file's.
 */
#pragma once

#include "agent/files/absorber.h"
#include "common/ring.h"

struct ring;

struct ring *ring_new(struct absorber *absorber, struct stats *stats);

/* It must be detached. Accepts NULL, as do all calls that end something. */
void ring_free(struct ring *ring);

/* For rings.h. The first returns the number of a grant, and the second the memory.
 */
uint64_t ring_attach(struct ring *ring, struct ring_memory *memory);
struct ring_memory *ring_detach(struct ring *ring);

/* Returns a new grant for the memory whose last grant this was; 0 unless that is still attached. */
uint64_t ring_grant_again(struct ring *ring, uint64_t last_grant);

bool ring_honours(struct ring *ring, uint64_t grant);

/* Opens a window if there is a grant, and room. Returns whether it did. */
bool ring_open(struct ring *ring);

/* Has the absorber hold all that is committed. The window stays open. */
void ring_empty(struct ring *ring);

/* These empty it too, and nothing more is committed. The reason is static text for the operator. */
void ring_close(struct ring *ring);
void ring_revoke(struct ring *ring, const char *reason);

/* Says why a program has been refused a grant. */
void ring_note_refusal(struct ring *ring, const char *reason);

#define RING_NOT_ASKED_FOR "no program has asked for one"

/* Why writes do not come by the ring, or NULL if they do. These two take no lock. */
const char *ring_obstacle(const struct ring *ring);
uint64_t ring_writes(const struct ring *ring);
