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

_SOURCE_ is *iscsi://*_HOST_[*:*_PORT_]*/*_IQN_*/*_LUN_, or a directory on ext4 or
XFS, which may be its own mount point. *bass.conf*(5) describes _CONFIG_ and each
_OPTION_. All commands but *help* need root.

A command that does I/O waits as long as that takes. After some seconds it says
on standard error that it is still waiting, and what is wrong with the mount.

# COMMANDS

*discover* _HOST_[*:*_PORT_] [*-o* _OPTION_,...] [*--json*]
	List each LUN of the host as a _SOURCE_, with its size, its contents, its
	mailbox and who holds it. Writes nothing.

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

*attach* _SOURCE_ [*-o* _OPTION_,...]
	Present the LUN as a block device, for mkfs and fsck, and print its name.
	*flush*, *status*, *stats* and *grow* accept that name too.

*detach* [*--force*] _DEVICE_
	Flush and release an attached LUN. *--force* is as for *umount*.

*freeze* _MOUNTPOINT_ [*--timeout* _SECONDS_]
	Make the volume consistent for a snapshot, held writes included, and keep
	writers waiting. With *--timeout* it thaws by itself after that long.

*thaw* _MOUNTPOINT_
	Let writers go on. It fails if the freeze had already ended, and the snapshot
	cannot be trusted then.

*grow* _MOUNTPOINT_
	Extend the mounted file system to fill an enlarged LUN.

*probe* _PATH_ [*--duration* _SECONDS_] [*--json*]
	Watch the ext4, XFS or BASS mount that holds _PATH_, for 60 seconds unless told
	otherwise, or until Ctrl-C. Show the time that each file and program spent on
	blocked writes, cold reads, syncs and FUSE. Say whether BASS helps, and print a
	*bassctl mount* command with the options to use, such as *overlay*=_DIR_. It
	avoids directories whose edge a rename or a link crossed while it watched.
	FUSE requests are visible from Linux 6.12.

*help* [_command_], _command_ *--help*
	Show help, with examples.

*--version*
	Show the version.

# EXIT STATUS

0 for success, 1 for a failure or a mount that is not healthy, 2 for wrong usage.

# ENVIRONMENT

*BASS_RUN_DIR*, *BASS_STATE_DIR*, *BASS_LOG_FILE*, *BASS_BPF_DEBUG*
	See *bassd*(8).

*BASS_CONFIG_DIR*, *BASS_FSTAB*
	Where *stats --prometheus* looks for configured volumes, in place of
	_/etc/bass_ and _/etc/fstab_.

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

# SEE ALSO

*bass.conf*(5), *bassd*(8), *mount.bass*(8), *bass-target*(8), and the manual in
_/usr/share/doc/bass_
