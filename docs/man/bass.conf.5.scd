bass.conf(5) "BASS"

# NAME

bass.conf - configuration and mount options of a BASS volume

# SYNOPSIS

_/etc/bass/NAME.conf_

# DESCRIPTION

Each file describes one volume, which *bass.service* mounts at boot. It has one
section, *[volume]*, of _key_ *=* _value_ lines. Lines that begin with *#* or *;*
are comments. The same keys, apart from the first two, are the options of
*bassctl mount -o* and of fstab. *bassctl check* tests a file.

Sizes are binary, as in *64M* or *1.5 GiB*. Times are in seconds unless they have
a unit, as in *500ms* or *2min*.

# KEYS

*source*=*iscsi://*_HOST_[*:*_PORT_]*/*_IQN_*/*_LUN_ | _RBD-URL_ | _DIRECTORY_
	What to mount. Required. An image of Ceph RBD is written
	*rbd://*_POOL_*/*[_NAMESPACE_*/*]_IMAGE_[*@*_SNAPSHOT_].

*mountpoint*=_DIRECTORY_
	Where. Either this or *device* is required.

*device*=_NAME_
	Mount nothing, and attach the LUN as the block device _/dev/bass/NAME_, for
	LUKS and LVM. Give its lines in crypttab and fstab the option *\_netdev*.
	_NAME_ has up to 63 letters, digits, underscores, dots and hyphens, and starts
	with a letter or digit. *absorb*, *idmap*, *overlay=*_DIR_ and *fs-options* are
	refused with it, and *uuid* may be that of a LUKS header.

*portal*=_HOST_[*:*_PORT_]|*none*
	Another way to the same target. Repeat it for each, up to 8 with the source's
	own; *bassctl discover* prints them. One path is in use at a time. When it dies
	or goes silent, I/O goes on over another. *none* drops those given before it.

*mailbox*=*auto*|*off*|_LUN_
	Look for a mailbox on the same target (the default), do without, or use
	this one. See *bass-target*(8).

*absorb*=*auto*|*always*|*never*|_GLOB_[*:*_GLOB_...]
	The files whose partial writes are held and answered at once. The default,
	*auto*, picks files that are not cached when they are opened for writing, and
	learns from each open whether absorbing pays for the file and its siblings.

*overlay*=*on*|*off*|_DIR_[*:*_DIR_...]
	*off* mounts ext4 or XFS itself at the mount point. Metadata then runs at
	native speed and writes are still sent as deltas, but nothing is absorbed.
	A list does the same, and overlays only these directories, given from the file
	system's root. They must exist, unless the file system is empty. Each is a
	mount: renames and links across its edge fail with EXDEV, locks do not cross
	it, bind mounts must be recursive, and *sync -f* or *fsfreeze* outside of it
	does not cover its held writes.

*idmap*=*off*|*on*
	Allow idmapped mounts of the overlay, which container runtimes make for user
	namespaces. It needs Linux 6.12.

*prefetch*=*on*|*off*
	When a file is opened, fetch together the pages that it or its siblings needed
	last time; that needs eBPF and Linux 6.12. When a program walks a cold tree,
	read directories ahead of it. Both need the overlay. It is on by default.

*barriers*=*on*|*off*
	Send a journal commit and its flushes in one round trip instead of two. It needs
	a mailbox and eBPF, and is on by default. A sync is as durable either way.

*bpf*=*on*|*off*, *diff*=*on*|*off*, *compress*=*on*|*off*
	The ways to send less than a whole block: a delta from eBPF's hints, a delta
	against the block cache, and LZ4. All are on by default.

*dedup*=*on*|*off*
	Send a block that is a copy of another on the LUN as a reference to it. It needs
	a mailbox, and is on by default.

*cache*=*on*|*off*|_DIR_
	*on*, the default, serves reads from the blocks that BASS has in memory, and
	*off* fetches every read from the target. A directory on a local disk adds a
	cache there, in a file that has no name, that only root can read, and that is
	gone after an unmount or a crash. The directory must exist, outside of the mount
	point and of any BASS mount. A relative path starts beside this file. If the
	disk has *nofail* in fstab, give *bass@*_NAME_*.service* a *RequiresMountsFor=*.

*cache-size*=_SIZE_
	The size of that file, 1M at least. It is sparse, and may exceed the free space.
	Its index takes 4 MiB of *memory* for each GiB, from a share that allows 6.6 GiB
	with the other options at their defaults. A size that does not fit is refused,
	with the *memory* that it needs. The default is half of the directory's free
	space, or half of the largest size if that is less.

*memory*=_SIZE_
	The bound on held, queued and cached data together, not on the whole process.
	The default is 256M.

*max-age*=_TIME_
	The longest that a write stays only in BASS's memory. The default is 5.

*timeout*=_TIME_|*infinity*
	How long I/O waits for a lost target before it fails. The default is 120.

*credentials*=_FILE_
	CHAP secrets, in a file that only its owner can read. Its keys are
	*username* and *password*, and for mutual CHAP *target-username* and
	*target-password*. Lines from _iscsid.conf_ work too.

*initiator-name*=_IQN_
	The name to log in with, instead of the host's.

*ceph-conf*=_FILE_
	For an RBD image, the file that names the monitors and the keyring. The
	default is _/etc/ceph/ceph.conf_.

*ceph-user*=_NAME_
	For an RBD image, the cephx user. The default is admin.

*partition*=_N_
	Mount this partition of the LUN.

*uuid*=_UUID_
	Mount only the file system that has this UUID.

*ro*
	Mount read-only.

*fs-options*=_OPTION_,...
	Mount options for ext4 or XFS. The list from an fstab line may be pasted.

*takeover*
	On a target with persistent reservations, take the LUN from another host,
	which can then no longer write to it. Give it once, and never in a file.
	On a target without them, mount although nothing keeps a second host out.
	It is then needed at every mount. On Ceph, blocklist whoever holds the
	image's lock, and take it.

*log-level*=*info*|*debug*
	*debug* also logs each step of each request, which slows the mount. It logs
	no file contents and no secrets.

# EXAMPLE

```
[volume]
source = iscsi://192.0.2.10/iqn.2026-01.com.example:data/1
mountpoint = /srv/data
credentials = /etc/bass/data.credentials
fs-options = noatime
```

# SEE ALSO

*bassctl*(8), *bassd*(8), *mount.bass*(8)
