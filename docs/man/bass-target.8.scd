bass-target(8) "BASS"

# NAME

bass-target - apply the changed bytes that BASS guests send

# SYNOPSIS

*bass-target* [*--debug*] _VOLUME MAILBOX_++
*bass-target* *--help*|*--version*

# DESCRIPTION

*bass-target* runs on the storage host, beside tgt or LIO. It serves the 1 MiB
file _MAILBOX_, which it creates if need be, and stays in the foreground until
SIGTERM. That file is exported as a second LUN with the product ID
*BASS-MAILBOX*. Guests write batches of changed bytes to it, and *bass-target*
checks each one and applies it to _VOLUME_, the storage behind the data LUN.
Whoever can write to the mailbox can therefore write to the volume.

A regular file is accessed through the page cache, and a block device with direct
I/O. The target must do the same: for a block device, use *bsoflags direct* with
tgt and a *block* backstore with LIO.

After a restart of *bass-target*, the mailbox LUN must be removed and added again.
Guests write sectors in the meantime.

If the storage cannot read or write a block, the batch that needs it fails, and the
log gives the block's offset in _VOLUME_. Later batches are not affected.

# OPTIONS

*--debug*
	Log each step of each message: its arrival, reads, writes, sync and result.
	No data is logged.

*-h*, *--help*
	Show the usage.

*-V*, *--version*
	Show the version.

# SYSTEMD UNIT

*bass-target@*_NAME_*.service* serves _/run/bass-target/NAME_, exports it when it
starts or is reloaded, and withdraws it when it stops. It reads these variables
from _/etc/bass-target/NAME.conf_:

*VOLUME*
	The file or block device behind the data LUN. The mailbox is exported only if
	a LUN of *TARGET* has this as its backing store.

*TARGET*
	The name of the tgt or LIO target that has the data LUN. Without it, the
	service exports nothing.

*MAILBOX_LUN*
	A free LUN number of that target.

*OPTIONS*
	Options for *bass-target*, such as *--debug*.

The unit's watchdog kills and restarts a *bass-target* that is stopped, or that has
work but finishes no read or write for *WatchdogSec=*, which is 30 seconds. A sync
may take 20 times as long. The new one refuses to start until all I/O of the old
one has ended.

# EXIT STATUS

0 after SIGTERM, 1 for a failure, 2 for wrong usage.

# EXAMPLE

```
VOLUME=/dev/vg0/data
TARGET=iqn.2026-01.com.example:data
MAILBOX_LUN=2
```

# SEE ALSO

*bassctl*(8), *targetcli*(8), *tgtadm*(8), and
_/usr/share/doc/bass-target/storage-host.md_
