bassd(8) "BASS"

# NAME

bassd - serve one BASS mount

# SYNOPSIS

*bassd* *--config* _CONFIG_++
*bassd* *--help*|*--version*

# DESCRIPTION

*bassd* mounts the volume that _CONFIG_ describes (see *bass.conf*(5)) and stays
in the foreground until it is unmounted. It suits service managers and
containers; *bassctl mount* runs it in the background. The mount point must exist.

For a LUN or an image there are two processes: the overlay, and its child, which
serves the volume. Signal only the first. When either dies, the other exits.
While the child is stopped or stuck, the mount is degraded and its I/O waits.
With *cache=*_DIR_ a third process, *bassd-cache*, reads and writes the cache's
disk. If it dies, the mount goes on with the cache in memory.

With *device=*_NAME_ in _CONFIG_ it mounts nothing, and attaches the LUN as
_/dev/bass/NAME_.

# SIGNALS

*SIGTERM*, *SIGINT*
	Drain, make everything durable, unmount and exit, even if files are open.
	With *device=*, first take down what lies on the device: *systemctl*(1) stops
	each mount and the services that need it, overlays and file systems that
	remain are flushed and unmounted, and *dmsetup*(8) removes the mappings.

*SIGHUP*, *SIGUSR1*, *SIGUSR2*, *SIGTSTP*
	Ignored.

After *bassctl restart*, other processes serve the mount. The
first stays as *bassd-stand-in*: it passes *SIGTERM* on, and exits when they do.

# LIMITS

*bassd* works for every program on the mount, so it lifts the resource limits
that it inherits. A hard limit takes CAP_SYS_RESOURCE to lift. If one on CPU time
or file size remains, it refuses to mount.

# SYSTEMD UNITS

*bass@*_NAME_*.service*
	Runs *bassd* for _/etc/bass/NAME.conf_, and is ready once the volume is
	mounted. A service that uses the volume should name this unit in both
	*BindsTo=* and *After=*. Reloading it applies the edited file and the
	installed version of *bassd*, while programs keep running.

*bass.service*
	Starts and stops all of them. Reloading it starts those that are not running.

*bass-devices.service*
	udev starts it when a name appears in _/dev/bass_. It starts the entries of
	crypttab and fstab that have *\_netdev*, and at shutdown keeps systemd from
	closing an encrypted volume before its logical volumes are gone.

# EXIT STATUS

0 after a clean unmount, 1 if the mount failed or died, 2 for wrong usage or a
bad configuration.

# ENVIRONMENT

*BASS_RUN_DIR*
	Replaces _/run/bass_.

*BASS_STATE_DIR*
	Replaces _/var/lib/bass_.

*BASS_DEVICE_DIR*
	Replaces _/dev/bass_, though not for udev.

*BASS_LOG_FILE*
	Where a *bassd* in the background logs, instead of syslog.

*BASS_BPF_DEBUG*
	With the value 1, the messages of libbpf and the verifier are logged.

# FILES

_/dev/bass/NAME_
	A link to the loop device of a LUN that is attached with *device=*_NAME_.

_/run/bass/_
	The control sockets, which only root can use.

_/var/lib/bass/_
	The locks and the reservation key of each LUN. With them, a machine that crashed
	can mount its volumes again without *takeover*. Keep them over reboots, and
	never copy them to another machine. The files named _\*.history_ hold what each
	mount has learned, and may be deleted.

# SEE ALSO

*bass.conf*(5), *bassctl*(8)
