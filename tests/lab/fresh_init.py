"""fresh_init.py ROOT stands in for init in new mount and PID namespaces, which end with it."""

import ctypes
import os
import signal
import subprocess
import sys

MNT_DETACH = 2
MOUNTS = """
mount --rbind "$0" "$0"
cd "$0"
mount --rbind /dev dev
mount --rbind /sys sys
mount -t proc proc proc
mkdir old
pivot_root . old
"""

subprocess.run(["sh", "-ec", MOUNTS, sys.argv[1]], check=True)
os.chdir("/")
# A minimal root has no umount(8).
assert ctypes.CDLL(None).umount2(b"/old", MNT_DETACH) == 0
signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # reaps the daemons that it inherits
print("ready", flush=True)
signal.pause()
