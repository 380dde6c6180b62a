mount.bass(8) "BASS"

# NAME

mount.bass - mount a BASS volume from fstab

# SYNOPSIS

*mount -t bass* _SOURCE MOUNTPOINT_ [*-o* _OPTION_,...]

# DESCRIPTION

*mount*(8) runs this helper, which runs *bassctl mount*. The options are those of
*bass.conf*(5), the usual ones of fstab, and those of ext4 and XFS. Give *\_netdev*, so that the volume
is mounted after the network comes up and unmounted before it goes down.

*remount* changes *ro*, *nosuid*, *nodev*, *noexec* and *nosymfollow*, and refuses
any other option that is not in effect already. After *remount,ro* the file
system on the LUN is clean. *mount*(8) finds the helper for a remount under the
names *mount.fuseblk.bass* and *mount.fuse.bass*.

With *overlay*=_DIR_, each directory is a mount of its own. Unmount with
*umount --recursive* or *bassctl umount*.

Nothing restarts a mount from fstab that dies;
*bass@.service* does, and is described in *bassd*(8).

# EXIT STATUS

0 for success, 1 for wrong usage, 32 if the mount failed.

# EXAMPLE

```
iscsi://san/iqn.2026-01.com.example:data/1 /srv/data bass _netdev 0 0
```

# SEE ALSO

*bass.conf*(5), *bassctl*(8), *fstab*(5), *mount*(8)
