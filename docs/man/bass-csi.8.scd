bass-csi(8) "BASS"

# NAME

bass-csi - serve BASS volumes to Kubernetes

# SYNOPSIS

*bass-csi* *--endpoint* *unix://*_PATH_ *--node-id* _NAME_ [*--on-host*]++
*bass-csi* *--help*|*--version*

# DESCRIPTION

*bass-csi* serves the identity, controller and node services of the Container
Storage Interface, as the driver *bass-csi*. It mounts iSCSI LUNs and RBD images
with *bassctl*(8), and formats those that are blank. With *rbd*(8) it creates,
expands, snapshots and deletes images.

It stays in the foreground, and logs to standard error. On SIGTERM it finishes
its calls and exits. Mounts keep running.

# OPTIONS

*--endpoint* *unix://*_PATH_
	The socket to listen on.

*--node-id* _NAME_
	This node's name. Its ID is *node/*_NAME_.

*--on-host*
	Run *bassctl* in the namespaces of PID 1, and each mount in a systemd scope of
	its own, so that mounts outlive this container. The pod must be privileged
	and have *hostPID*.

# VOLUMES

A StorageClass has the parameters *pool*, which is _POOL_[*/*_NAMESPACE_], and
*options*. A static PersistentVolume has the attributes *source*, which is an
*iscsi://* or *rbd://* URL, and *options*.

The Secret for Ceph has the keys *monitors*, *user* and *key*. That for CHAP has
*username* and *password*, and may have *target-username* and *target-password*.

*options* may have these of *bass.conf*(5): *absorb*, *log-level*, *mailbox*,
*max-age*, *memory*, *partition*, *portal*, *timeout* and *uuid*; and with *=on*
or *=off*, *barriers*, *bpf*, *cache*, *compress*, *dedup*, *diff*, *idmap*,
*overlay* and *prefetch*.

*mountOptions* may have *defaults*, *ro*, *rw*, *nodev*, *noexec*, *nosuid*,
*nosymfollow*, *noatime*, *nodiratime*, *relatime*, *strictatime*, *lazytime*,
*sync*, *dirsync*, *discard*, *nodiscard*, *norecovery*, *usrquota*, *grpquota*,
*prjquota*, *commit*, *data=ordered*, *data=journal*, *errors=remount-ro*,
*inode64*, *largeio*, *allocsize*, *logbsize* and *logbufs*.

# FILES

_/run/bass/csi_
	Each staged volume's record and secrets. It follows *BASS_RUN_DIR*.

# EXIT STATUS

0 after SIGTERM or SIGINT, 1 if it cannot serve the socket, 2 for wrong usage.

# SEE ALSO

*bassctl*(8), *bass.conf*(5), and _kubernetes.md_ in _/usr/share/doc/bass_
