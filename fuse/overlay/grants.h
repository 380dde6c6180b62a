/* Which open file gets a ring, and when. Any thread may call, with no lock. */
#pragma once

#include "fuse/overlay/open_files.h"
#include "fuse/overlay/state.h"

/*
 * Whether the kernel should report each close of the file that is being opened. That costs every
 * close a request, and saves a ring's writes a system call, so it is only for programs that gain.
 */
bool grants_want_closes(fuse_req_t request, const struct open_file *file, int flags);

/* Serves RING_CALL_GRANT. */
enum ring_answer grants_ask(fuse_req_t request, struct open_file *file, struct ring_call *call);

/* For a READ. */
void grants_note_read(fuse_req_t request, struct open_file *file);

/*
 * Only an ordinary write opens a window, just before its answer. After that answer the kernel lets
 * the file's attributes expire, and tells inotify. Whoever then looks at the file closes the
 * window.
 */
void grants_note_write(struct overlay *overlay, const struct open_file *file);

/* Before the file is closed. */
void grants_note_close(struct overlay *overlay, const struct open_file *file);

/* Why an open file's writes do not come by a ring, or NULL if they do. Takes no lock. */
const char *grants_obstacle(const struct node *node);
