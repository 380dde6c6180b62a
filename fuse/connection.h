/* Making a FUSE connection without fusermount. */
#pragma once

#include <fuse_lowlevel.h>
#include <linux/fuse.h>

#include "common/error.h"

/* Returns a descriptor of /dev/fuse. */
int connection_open(struct error *error);

/*
 * Makes a root-only file system on the connection, with the given type of root (S_IFDIR or
 * S_IFREG), and returns its mount as a descriptor. It is attached nowhere, and goes away with its
 * last user unless move_mount() attaches it.
 */
int connection_mount(int fuse_fd, const char *subtype, mode_t root_type, struct error *error);

/* A libfuse session that reads `fuse_fd`, and closes it when destroyed. NULL on failure. */
struct fuse_session *connection_session(int fuse_fd, const struct fuse_lowlevel_ops *operations,
                                        void *userdata);

/*
 * Runs `work` on a thread that has none of the process's descriptors, waits for it, and returns its
 * result. All use of a mount that this process serves goes through here: once the process is
 * killed, a waiting thread with a share in /dev/fuse would keep the connection and wait for ever.
 */
int connection_run_apart(int (*work)(void *argument), void *argument);

/* For attributes and names that never change behind the kernel's back. */
#define CONNECTION_FOREVER_SECONDS 1e9

/* An `init` operation for files of direct I/O: many requests at once, and no splicing. */
void connection_tune(void *userdata, struct fuse_conn_info *info);

/*
 * Serves a request if one is waiting, and returns 1 if it did. Never waits for one. The caller
 * zeroes `buffer` at first and frees its `mem` at last.
 */
int connection_serve_one(struct fuse_session *session, struct fuse_buf *buffer);

/* Copies the request that connection_serve_one() has just served, if that was INIT. */
void connection_note_init(const struct fuse_buf *buffer, struct fuse_init_in *init);

/*
 * libfuse serves nothing before it has seen INIT, so a session on an inherited connection is shown
 * that again. The kernel drops the answer.
 */
struct replayed_init {
    struct fuse_in_header header;
    struct fuse_init_in body;
};

struct replayed_init connection_replay_of(const struct fuse_init_in *init);
