/*
 * One mount, or one attached LUN. The main thread owns it and carries out one command at a time.
 * The control thread reads what no longer changes once it runs, and the fields marked below.
 */
#pragma once

#include <glib.h>
#include <pthread.h>

#include "agent/config/options.h"
#include "agent/control/server.h"
#include "agent/mount/identify.h"
#include "agent/mount/loop.h"
#include "agent/mount/lower.h"
#include "agent/volume/client.h"
#include "common/stats.h"
#include "fuse/overlay/overlay.h"

enum phase {
    PHASE_SERVING,
    PHASE_FROZEN,
    PHASE_STOPPING,
};

struct instance {
    struct options options;
    const char *option_list; /* as given to -o, or NULL */
    bool attach_only;
    struct stats *stats;
    GPtrArray *warnings;
    uint64_t started_us;
    char *fs_errors_path;
    uint64_t old_fs_errors; /* what ext4 had recorded before this mount */
    _Atomic enum phase phase;

    struct slot slot;
    struct record record;
    struct server *server;

    struct volume_client *volume;
    struct watchdog *watchdog;
    struct region region;
    struct loop loop;
    int directory_fd;   /* a directory source: locks it, and keeps its disk from being unmounted */
    struct lower lower; /* closed with overlay=off, so that umount(8) really unmounts */
    pid_t freezer;

    pthread_mutex_t journal_lock;    /* for changing the next field, as the overlay's threads may */
    _Atomic bool journal_is_closed;  /* after a remount */
    _Atomic bool remount_is_partial; /* the lower file system could not follow */

    struct loop placeholder;
    dev_t visible_device;         /* of what we mounted at the mount point; 0 before that */
    pthread_mutex_t overlay_lock; /* the control thread holds it to use `overlay` and `lower` */
    struct overlay *overlay;
};

/* start.c */
void instance_init(struct instance *instance);
void instance_free(struct instance *instance);
/* After a failure, instance_stop() takes down what was made. */
int instance_start(struct instance *instance, struct error *error);

/* source.c */
int instance_resolve_paths(struct instance *instance, struct error *error);
int instance_check_mountpoint(const struct instance *instance, struct error *error);
/* Logs in and finds the region, or opens the directory. */
int instance_open_source(struct instance *instance, bool inspect, struct error *error);
struct lun_file instance_lun(const struct instance *instance);
/* A mount of the lower file system for the caller to close, with or without an overlay. */
int instance_reach_lower(const struct instance *instance, struct lower *lower, struct error *error);

/* check.c: what a mount would find. */
int instance_check(struct instance *instance, json_object **result, struct error *error);

/* discover.c: the LUNs of the source's host. It changes the options. */
int instance_discover(struct instance *instance, json_object **result, struct error *error);

/* answers.c */
json_object *instance_status(struct instance *instance);
json_object *instance_answer(enum request request, void *instance);
void instance_watch_fs_errors(struct instance *instance);

/* commands.c */
int instance_flush(struct instance *instance, struct error *error);
int instance_grow(struct instance *instance, json_object **result, struct error *error);

/* freeze.c */
int instance_freeze(struct instance *instance, struct error *error);
int instance_thaw(struct instance *instance, struct error *error);
int freezer_main(void);

/* remount.c: brings the lower file system into line with the visible mount, if that has changed. */
int instance_follow_remount(struct instance *instance, struct error *error);
void instance_prepare_change(void *instance);

/* stop.c */
/* While on, another process's umount(2) of the overlay returns only after instance_stop(). */
void instance_defer_unmount(const struct instance *instance, bool defer);
/* Flushes and unmounts, or fails and leaves the mount as it was. */
int instance_unmount(struct instance *instance, struct error *error);
/* Takes everything down, busy or not. An error means that something may not be durable. */
int instance_stop(struct instance *instance, struct error *error);

/* serve.c: runs until the mount ends, stops it and returns the exit status. */
int instance_serve(struct instance *instance, int signal_fd);

/* watchdog.c: ends the process when the volume dies, whatever the main thread is waiting for. */
int watchdog_start(struct instance *instance, struct error *error);
void watchdog_stop(struct instance *instance);
