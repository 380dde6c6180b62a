/*
 * The overlay's FUSE session, with what the kernel offers and libfuse 3.14 lacks: passthrough,
 * KILLPRIV_V2, SYNCFS, TMPFILE, STATX, idmapped mounts and the flags of some requests.
 */
#pragma once

#include <fuse_lowlevel.h>
#include <linux/fuse.h>
#include <stdbool.h>

#include "common/error.h"

/* The most data in one request or reply. It fits a core's cache, and bounds a worker's memory. */
#define KERNEL_MAX_TRANSFER ((size_t)256 * 1024)

/* A request is read into a page-aligned buffer of this size. */
#define KERNEL_BUFFER_SIZE (KERNEL_MAX_TRANSFER + (size_t)3 * 4096)

struct kernel_hooks {
    int (*syncfs)(void *userdata, pid_t caller);
    bool (*unmount)(void *userdata); /* returns whether to answer, which lets umount(2) return */
    int (*birth_time)(void *userdata, fuse_ino_t id, struct stat *status, double *timeout,
                      struct timespec *birth);
    void (*prepare_change)(void *userdata);
    void (*before_serving)(void *userdata, const struct fuse_in_header *request);
    void (*after_serving)(void);
    void (*may_block)(void);
    void (*before_reply)(void);
};

struct kernel {
    int fd;
    struct fuse_session *session;
    const struct kernel_hooks *hooks;
    void *userdata;
    const char *no_passthrough; /* why not; NULL if there is passthrough */
    bool forwards_syncfs;       /* on a fuseblk mount */
    uint64_t extra_flags;       /* those that we add to libfuse's answer to INIT */
    struct fuse_init_in init;   /* that request */
};

/* Takes over a descriptor of /dev/fuse. After a failure too, kernel_close() is safe. */
int kernel_open(struct kernel *kernel, int fuse_fd, const struct fuse_lowlevel_ops *operations,
                const struct kernel_hooks *hooks, void *userdata, struct error *error);

/*
 * Answers the first request of a connection that has just been mounted. For one that another
 * process has answered already, `earlier` is that request.
 */
int kernel_negotiate(struct kernel *kernel, const struct fuse_init_in *earlier, bool allow_idmap,
                     struct error *error);

/* Ends the connection. */
void kernel_close(struct kernel *kernel);

/* Where in its buffer a request begins. */
void *kernel_request_in(void *buffer);

/* Returns the length of the next request; -EAGAIN with none, -ENODEV once the connection ended. */
ssize_t kernel_receive(struct kernel *kernel, void *buffer);

/*
 * Runs the operation for the request just received. First calls `may_block`, unless it is a WRITE,
 * RELEASE or FORGET: those mostly need not wait, and say so themselves if they do.
 */
void kernel_process(struct kernel *kernel, void *buffer, size_t length);

void *kernel_userdata(fuse_req_t request);

/* Aligned room for KERNEL_MAX_TRANSFER bytes of reply. It overlaps the request's names and data. */
void *kernel_reply_space(void);

/* Whether the request is from a caller who, by making it, takes away the file's set-ID bits. */
bool kernel_drops_set_id(void);

/* Returns the ID under which opens can pass through to `fd`, with this thread's credentials. */
int kernel_backing_open(const struct kernel *kernel, int fd);
void kernel_backing_close(const struct kernel *kernel, int backing_id);

struct open_reply {
    uint64_t handle;
    int backing_id; /* 0 without passthrough */
    bool direct_io, keep_cache, reports_closes;
};

/* Answers OPEN; or with an entry, CREATE. Fails if the caller has gone. */
int kernel_reply_open(fuse_req_t request, const struct fuse_entry_param *entry,
                      struct open_reply reply);
