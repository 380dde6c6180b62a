/* librbd and librados, loaded on first use, so that those who use only iSCSI need no Ceph. */
#pragma once

#include <rbd/librbd.h>

#include "common/error.h"

#define CEPH_FUNCTIONS(X)            \
    X(rados_blocklist_add)           \
    X(rados_break_lock)              \
    X(rados_cluster_fsid)            \
    X(rados_conf_read_file)          \
    X(rados_conf_set)                \
    X(rados_connect)                 \
    X(rados_create)                  \
    X(rados_exec)                    \
    X(rados_get_instance_id)         \
    X(rados_ioctx_create)            \
    X(rados_ioctx_get_id)            \
    X(rados_ioctx_set_namespace)     \
    X(rados_list_lockers)            \
    X(rados_lock_shared)             \
    X(rados_wait_for_latest_osdmap)  \
    X(rbd_aio_create_completion)     \
    X(rbd_aio_get_arg)               \
    X(rbd_aio_get_return_value)      \
    X(rbd_aio_read)                  \
    X(rbd_aio_release)               \
    X(rbd_aio_write)                 \
    X(rbd_aio_write_zeroes)          \
    X(rbd_aio_writev)                \
    X(rbd_close)                     \
    X(rbd_config_image_list)         \
    X(rbd_config_image_list_cleanup) \
    X(rbd_get_features)              \
    X(rbd_get_id)                    \
    X(rbd_get_size)                  \
    X(rbd_lock_acquire)              \
    X(rbd_lock_release)              \
    X(rbd_open)                      \
    X(rbd_open_by_id)                \
    X(rbd_open_by_id_read_only)      \
    X(rbd_open_read_only)            \
    X(rbd_poll_io_events)            \
    X(rbd_quiesce_complete)          \
    X(rbd_quiesce_unwatch)           \
    X(rbd_quiesce_watch)             \
    X(rbd_set_image_notification)    \
    X(rbd_snap_get_id)

extern struct ceph_functions {
#define X(name) __typeof__(name) *name; // NOLINT(bugprone-macro-parentheses)
    CEPH_FUNCTIONS(X)
#undef X
} ceph;

/* Fills in `ceph`. The libraries start threads, so the process must not fork afterwards. */
int ceph_load(struct error *error);
