// The mount table and bind mounts. Nothing here asks a file system, which may be dead or stuck.

package main

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	"k8s.io/mount-utils"
)

var escapeAsInTable = strings.NewReplacer(" ", `\040`, "\t", `\011`, "\n", `\012`, `\`, `\134`)

// parsePath spells a mount point as the mount table does. Only its parent is looked at.
func parsePath(path, field string) (string, error) {
	if path == "" {
		return "", missing(field)
	}
	if !filepath.IsAbs(path) {
		return "", invalid("the %s %q is not absolute", field, path)
	}
	path = filepath.Clean(path)
	parent, err := filepath.EvalSymlinks(filepath.Dir(path))
	if errors.Is(err, fs.ErrNotExist) {
		return path, nil
	}
	return filepath.Join(parent, filepath.Base(path)), err
}

type mountEntry struct {
	device   uint64
	readOnly bool
}

// mountAt is the topmost mount at the path, or nil.
func mountAt(path string) (*mountEntry, error) {
	table, err := mount.ParseMountInfo("/proc/self/mountinfo")
	if err != nil {
		return nil, fmt.Errorf("cannot read the mount table: %w", err)
	}
	escaped := escapeAsInTable.Replace(path)
	for _, entry := range slices.Backward(table) {
		if entry.MountPoint == escaped {
			device := unix.Mkdev(uint32(entry.Major), uint32(entry.Minor))
			return &mountEntry{device, slices.Contains(entry.MountOptions, "ro")}, nil
		}
	}
	return nil, nil
}

// bind makes the mount read-only before it attaches it. A remount afterwards would not propagate
// to the host, and a kill could come between the two.
func bind(from, to string, readOnly bool) error {
	tree, err := unix.OpenTree(unix.AT_FDCWD, from, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return fmt.Errorf("cannot bind %s: %w", from, err)
	}
	defer unix.Close(tree)
	if readOnly {
		attributes := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}
		if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &attributes); err != nil {
			return fmt.Errorf("cannot make %s read-only: %w", to, err)
		}
	}
	if err := unix.MoveMount(tree, "", unix.AT_FDCWD, to, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return fmt.Errorf("cannot bind %s to %s: %w", from, to, err)
	}
	return nil
}

// unbind does not wait for users, such as a child that another call has just forked. They keep the
// staged mount busy instead, so the volume is not released under them.
func unbind(path string) error {
	for {
		entry, err := mountAt(path)
		if entry == nil {
			return err
		}
		if err := unix.Unmount(path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW); err != nil {
			return fmt.Errorf("cannot unmount %s: %w", path, err)
		}
	}
}
