/* The table of open files, by the handle that the kernel names them with. For any thread. */
#pragma once

#include "agent/handover/parcel.h"
#include "fuse/overlay/nodes.h"

#define NO_THREAD 0
#define SEVERAL_THREADS (-1)

struct open_file {
    /* These do not change once the kernel has the handle. */
    uint64_t handle;
    struct node *node; /* in use */
    struct absorber *absorber;
    struct identity opener;
    pid_t opening_thread;
    bool writing, append_only;
    bool mappable;       /* stores could be waiting in the kernel's cache above us */
    bool direct_io;      /* the kernel sends us each write, and leaves set-ID and O_SYNC to us */
    bool reports_closes; /* the kernel sends FLUSH for each descriptor, and waits for the answer */

    uint64_t errors_seen; /* under the absorber's lock */
    _Atomic bool has_lost_stores, has_had_ring;
    _Atomic pid_t reading_thread; /* that has sent READs, or one of the two above */
};

struct open_files;

struct open_files *open_files_new(void);

/* The table must be empty. */
void open_files_free(struct open_files *table);

/* Sets the file's handle. The file stays the caller's. */
void open_files_add(struct open_files *table, struct open_file *file);
void open_files_remove(struct open_files *table, const struct open_file *file);

/* For a handle from the kernel, which sends RELEASE after a file's last request. Takes no lock. */
struct open_file *open_files_get(const struct open_files *table, uint64_t handle);

/* `visit` holds up every open and close: it may take the node table's lock, but must do no I/O. */
void open_files_visit(struct open_files *table,
                      void (*visit)(struct open_file *file, void *context), void *context);

/* While no request is served. The caller frees the array. */
GPtrArray *open_files_list(struct open_files *table);

/* For a restart. Their nodes are restored first, and are in use. */
void open_files_save(struct open_files *table, struct parcel *parcel);
void open_files_restore(struct open_files *table, struct nodes *nodes, struct parcel *parcel);
