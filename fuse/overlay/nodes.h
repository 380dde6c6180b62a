/*
 * The inodes that the kernel knows. Each is remembered by its file handle, and has a descriptor
 * only while it is in use, so that their number is not bound by the limit on descriptors.
 */
#pragma once

#include <fcntl.h>
#include <fuse_lowlevel.h>
#include <glib.h>
#include <pthread.h>

#include "agent/files/ring.h"
#include "fuse/overlay/cookies.h"
#include "fuse/overlay/id_table.h"

/* What a descriptor allows; each level includes those before it. A restart passes the numbers. */
enum access {
    ACCESS_PATH,
    ACCESS_READ,
    ACCESS_APPEND, /* all that an append-only file grants */
    ACCESS_WRITE,
};

/* How the opens of a regular file are served; the kernel allows no mix with passthrough. Likewise.
 */
enum mode {
    MODE_PASSTHROUGH,
    MODE_FORWARDING, /* we do the I/O, and hold nothing */
    MODE_ABSORBING,
};

struct node {
    struct nodes *table;
    struct file_handle *handle;
    fuse_ino_t id;
    _Atomic(struct absorber *) absorber; /* from a regular file's first open on */
    _Atomic bool may_be_mapped;          /* stores can change the lower times unseen */
    _Atomic bool cache_is_stale;         /* the kernel's cache above us missed passthrough writes */
    struct cookies cookies;              /* of a directory */
    _Atomic(struct ring *) ring;         /* once a program has asked for one */
    _Atomic unsigned revoking_requests;  /* see ring_gate.h */

    /* With overlay=DIR: see outside.h. */
    _Atomic bool may_be_shared; /* it has had several links, or another user */
    _Atomic bool is_known;      /* the next two are set */
    _Atomic off_t known_size;
    _Atomic uint64_t known_mtime_ns;

    /* Under the table's lock. */
    uint64_t lookups;    /* the kernel's references */
    unsigned references; /* ours: among them one for each child, and one for all users */
    bool kept;           /* one use lasts until the kernel forgets the node */
    struct node *parent; /* with `name`, where it was last seen */
    char *name;

    pthread_mutex_t lock; /* guards the rest; may be held while the lower file opens or closes */
    _Atomic unsigned users;
    int fd; /* open, and under the same number, while there are users */
    _Atomic enum access access;

    /* A regular file's opens: see modes.h. What is atomic may be read without the lock. */
    unsigned opens;
    _Atomic bool doubts_cache; /* the one above us, after the last of them */
    _Atomic unsigned writing_opens, mappable_opens, direct_opens;
    int backing_id; /* for passthrough; otherwise 0 */
    _Atomic enum mode mode;
    _Atomic(const char *) reason;
    struct observation *observation; /* see learning.h */
};

#define RECENT_DIRECTORIES 64

struct nodes {
    pthread_mutex_t lock; /* never held during I/O; nests inside a node's */
    GHashTable *by_handle;
    struct id_table *by_id;                                        /* read without the lock */
    _Atomic(struct node *) recent_directories[RECENT_DIRECTORIES]; /* each has a use */
    int root_fd;
    int mount_id;
    /*
     * Goes to the kernel with each ID. IDs do not repeat within a mount, but every mount starts
     * with the same ones: this random number makes a file handle of an earlier mount stale.
     */
    uint32_t generation;
};

/* `root_fd` is borrowed. After a failure too, nodes_clear() is safe. */
int nodes_init(struct nodes *table, int root_fd);
void nodes_clear(struct nodes *table);

/* Fills a new table for a new mount. Opening the root also shows that handles work here. */
int nodes_add_root(struct nodes *table);

/* Or for a restart, with each slot in turn. Returns a reference, or NULL without a handle. */
struct node *nodes_restore_slot(struct nodes *table, fuse_ino_t id, const void *handle,
                                size_t size);

size_t node_handle_size(const struct node *node);

/* NULL for an ID that was forgotten. The kernel keeps a node for as long as a request names it. */
struct node *nodes_get(struct nodes *table, fuse_ino_t id);
fuse_ino_t node_id(const struct node *node);

/* A reference keeps the node, but no descriptor. The root has no parent, which gives NULL. */
void node_reference(struct node *node);
struct node *node_reference_parent(struct node *node);
void node_unreference(struct node *node);

/* Takes the lock; if that means waiting, lets other requests be served meanwhile. */
void node_lock(struct node *node);

/* Starts a use of the node: until node_release(), `node->fd` has at least this access. */
int node_use(struct node *node, enum access access);
void node_release(struct node *node);

/* As node_use(), with a descriptor that has this access. Takes that over. */
int node_use_fd(struct node *node, enum access access, int fd);

/* Starts one more use of a node that is in use. Takes no lock. */
void node_share_use(struct node *node);

/* As node_release(), for a caller that has the lock, which this gives up. */
void node_release_and_unlock(struct node *node);

/* Ends the use that the variable stands for, if it is not NULL, when the scope ends. */
#define AUTO_RELEASE __attribute__((cleanup(node_release_pointer)))
void node_release_pointer(struct node **node);

/* node_use() by ID. Sets `*node` only on success. */
int nodes_use(struct nodes *table, fuse_ino_t id, enum access access, struct node **node);

/* Starts a use of the node for what `fd` is open on, which may be new. Takes over `fd`. */
int nodes_adopt(struct nodes *table, int fd, enum access access, struct node **node);

/* The same for a name in a directory that is in use. */
int node_find_child(struct node *parent, const char *name, struct node **child);

/* For a node in use: notes where it is, and that the kernel gets `lookups` more references. */
void node_place(struct node *node, struct node *parent, const char *name, unsigned lookups);
void nodes_forget(struct nodes *table, fuse_ino_t id, uint64_t lookups);

/* Whether nodes_forget() would now close a deleted file, which may wait for a thaw. */
bool nodes_forgetting_may_block(struct nodes *table, fuse_ino_t id, uint64_t lookups);

/* For a node in use that is losing its last name: its handle is about to lead nowhere. */
void node_keep_until_forgotten(struct node *node);

/* For a directory in use: keeps its descriptor for the next requests, or no longer. */
void node_keep_while_recent(struct node *node);
void node_stop_keeping_recent(struct node *node);

/* For a regular file in use. Makes it if need be. */
struct absorber *node_absorber(struct node *node, struct flusher *flusher);

/* For a node in use. Includes what is held or in its ring, and sets `may_be_shared`. */
int node_stat(struct node *node, struct stat *status);

/* From the root, with no leading slash; for the caller to g_free(). */
char *node_path(struct node *node);

/* The last part of that, and a number for its directory that later mounts give it too. */
char *node_name(struct node *node, uint64_t *directory);
