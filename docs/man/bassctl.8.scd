bassctl(8) "BASS"

# NAME

bassctl - mount, inspect and manage BASS volumes

# SYNOPSIS

*bassctl* _command_ [_argument_...]

# DESCRIPTION

BASS makes small writes to network block storage fast. A write to part of an
uncached page does not wait for that page to be read, and only what changed is
sent. The ext4 or XFS file system on the disk stays as it is, and can be mounted
without BASS whenever BASS does not have it mounted.

_SOURCE_ is *iscsi://*_HOST_[*:*_PORT_]*/*_IQN_*/*_LUN_,
*rbd://*_POOL_*/*[_NAMESPACE_*/*]_IMAGE_[*@*_SNAPSHOT_], or a directory on ext4 or
XFS, which may be its own mount point. *bass.conf*(5) describes _CONFIG_ and each
_OPTION_. All commands but *run* and *help* need root.

A command that does I/O waits as long as that takes. After some seconds it says
on standard error that it is still waiting, and what is wrong with the mount.

# COMMANDS

*discover* _HOST_[*:*_PORT_] [*-o* _OPTION_,...] [*--json*]
	List each LUN of the host as a _SOURCE_, with its size, its contents, its
	mailbox and who holds it. Writes nothing.

*add* _NAME SOURCE_ [_MOUNTPOINT_] [*--mkfs* *ext4*|*xfs*] [*-o* _OPTION_,...]
	Check the volume, write _/etc/bass/NAME.conf_, make the mount point and start
	*bass@*_NAME_*.service*. Without _MOUNTPOINT_, a LUN becomes the device
	_/dev/bass/NAME_, and a directory is mounted over itself. *--mkfs* first makes
	a file system, and refuses a LUN that is not blank.

*mount* {_SOURCE MOUNTPOINT_ | _CONFIG_} [*-o* _OPTION_,...]
	Start *bassd*(8) in the background, and return when the mount is usable.
	Each fast path that is unavailable is named on standard error. For the
	option *remount*, see *mount.bass*(8).

*umount* [*--force*] _MOUNTPOINT_ | *--config* _CONFIG_
	Return when everything is durable and the LUN is released. A busy mount is
	left as it is. *--force* clears a stale mount, and detaches a live one after
	a flush of bounded length. With *--config* it clears that volume's mount
	only if it is dead.

*flush* _MOUNTPOINT_
	Make everything that has been written durable at the target.

*status* [_MOUNTPOINT_] [*--json*]
	Show the state of one mount or all, and whether each fast path is on, or why
	not. This does not hang, even if the mount does.

*stats* _MOUNTPOINT_ [*--json*|*--prometheus*] [*--files*]
	Show bytes written and sent, waits avoided, held data, latency and errors.
	*--files* lists the open files, each with its mode and the reason for it.
	*--prometheus* with no _MOUNTPOINT_ covers all mounts, and the volumes in
	_/etc/bass_ and fstab that are not mounted.

*stats* _MOUNTPOINT_ *--watch* [*--interval* _SECONDS_] [*--count* _N_]
	Show them again at each interval.

*check* _SOURCE_|_CONFIG_ [*-o* _OPTION_,...] [*--json*]
	Say whether this would mount, and with which fast paths. Writes nothing.

*attach* _SOURCE_|_CONFIG_ [*-o* _OPTION_,...]
	Present the LUN as a block device, for mkfs and fsck, and print its name.
	*flush*, *status*, *stats* and *grow* accept that name too. With *device=*_NAME_
	it is _/dev/bass/NAME_.

*detach* [*--force*] _DEVICE_
	Flush and release an attached LUN. *--force* is as for *umount*, and first
	takes down what is stacked on a _/dev/bass/NAME_.

*freeze* _MOUNTPOINT_ [*--timeout* _SECONDS_]
	Make the volume consistent for a snapshot, held writes included, and keep
	writers waiting. With *--timeout* it thaws by itself after that long.

*thaw* _MOUNTPOINT_
	Let writers go on. It fails if the freeze had already ended, and the snapshot
	cannot be trusted then.

*grow* _MOUNTPOINT_
	Extend the mounted file system to fill an enlarged LUN.

*restart* _MOUNTPOINT_
	Hand the mount, or an attached device, to the *bassd* that is installed now.
	Programs pause for a moment, and keep their open files, mappings and locks.
	If the new *bassd* fails, the old one carries on.

*set* _MOUNTPOINT OPTION_,...
	The same, with these options changed until the next *reload* or mount.
	*overlay*, *idmap*, *partition*, *uuid*, *fs-options* and *ro* cannot change.

*reload* _CONFIG_ [*-o* _OPTION_,...]
	The same, with the options that *mount* would take from the file now.

*cache* {*keep*|*drop*} _PATH_...
	*keep* fetches the blocks that the files have now into the read cache. They
	stay there, whatever else is read, until a *drop* or the unmount. After a
	reconnect they come back as they are read. They serve
	*O_DIRECT* too, and follow writes in place. Blocks that a file gets later
	need another *keep*. *drop* takes the files out of the cache. For the mount
	point it drops everything, which also frees what deleted files had kept.

	A directory stands for all files below it on the same mount, and symbolic
	links in it are not followed. For each mount, one line gives the files and
	bytes. A _PATH_ that fails does not stop the others. Files that are more
	than the mount can keep are refused together. If they do not fit beside
	those kept earlier, the part that fitted stays kept. See *THE READ CACHE*.

*probe* _PATH_ [*--duration* _SECONDS_] [*--cache-size* _SIZE_] [*--json*]
	Watch the ext4, XFS or BASS mount that holds _PATH_, for 60 seconds unless told
	otherwise, or until Ctrl-C. Show the time that each file and program spent on
	blocked writes, cold reads, syncs and FUSE. Say whether BASS helps, and print a
	*bassctl mount* command with the options to use, such as *overlay*=_DIR_. It
	avoids directories whose edge a rename or a link crossed while it watched.
	FUSE requests are visible from Linux 6.12. With *--cache-size* it estimates
	what a read cache of that size would save. It also names the programs that
	*bassctl run* would speed up under the advised overlay: those that make many
	small overwrites, and those whose syncs of one file overlap.

*run* [*--*] _PROGRAM_ [_ARG_...]
	Run _PROGRAM_ with _libbass-ring.so_ added to *LD_PRELOAD*. Its small
	overwrites of absorbing files then go through shared memory, a read of what it
	has just written does not wait for the network, and its syncs of one file share
	a flush. *stats --files* shows the writes that came that way, or why none can.

*help* [_command_], _command_ *--help*
	Show help, with examples.

*--version*
	Show the version.

# THE READ CACHE

A mount of a LUN serves reads from blocks that it already has. A mount of a
directory has no such cache. *bass.conf*(5) has more on these options:

*cache*=*on*|*off*|_DIR_
	With *on*, the default, the cache is in memory only. _DIR_ adds a tier on a
	local disk.

*cache-size*=_SIZE_
	The size of the tier in _DIR_.

*dedup*=*on*|*off*
	With *on*, the default, copied data travels as copy records.

# EXIT STATUS

0 for success, 1 for a failure or a mount that is not healthy, 2 for wrong usage.

*run* has that of the program; 125 if the library is missing, 126 if the program
cannot be run, and 127 if it is not found.

# ENVIRONMENT

*BASS_RUN_DIR*, *BASS_STATE_DIR*, *BASS_DEVICE_DIR*, *BASS_LOG_FILE*, *BASS_BPF_DEBUG*
	See *bassd*(8).

*BASS_CONFIG_DIR*, *BASS_FSTAB*
	Where *stats --prometheus* looks for configured volumes, in place of
	_/etc/bass_ and _/etc/fstab_.

*BASS_RING*
	With *eager*, a program under *run* asks for a ring at every small write, even
	where that is slower. It is for tests.

# EXAMPLES

Make a file system on a new LUN, and mount it:

```
lun=iscsi://192.0.2.10/iqn.2026-01.com.example:data/1
device=$(bassctl attach $lun)
mkfs.ext4 $device
bassctl detach $device
bassctl mount $lun /srv/data
```

Speed up a directory in place:

```
bassctl mount /srv/graphite /srv/graphite -o 'absorb=*.wsp'
```

Keep a table on a local disk, whatever else is read:

```
bassctl mount $lun /srv/data -o cache=/mnt/nvme,cache-size=10G
bassctl cache keep /srv/data/mysql/shop/orders.ibd
```

# SEE ALSO

*bass.conf*(5), *bassd*(8), *mount.bass*(8), *bass-target*(8), and the manual in
_/usr/share/doc/bass_
