// Publishing on a node: a bind mount of the staged volume for each pod.

package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
)

func (n node) NodePublishVolume(
	_ context.Context, request *csi.NodePublishVolumeRequest,
) (*csi.NodePublishVolumeResponse, error) {
	target, err := parsePath(request.TargetPath, "target path")
	if err != nil {
		return nil, err
	}
	access, err := parseAccess(request.VolumeCapability)
	if err != nil {
		return nil, err
	}
	w, h, err := n.begin(request.VolumeId)
	if err != nil {
		return nil, err
	}
	defer w.close()

	s, err := loadStaging(request.VolumeId)
	if err != nil {
		return nil, err
	}
	// So also for a volume that a pod describes itself, which is never staged.
	if s == nil {
		return nil, refused("the volume %q is not staged on this node: use it through a "+
			"PersistentVolumeClaim", request.VolumeId)
	}
	if err := revive(h, *s); err != nil {
		return nil, err
	}
	readOnly := request.Readonly || access.ReadOnly || s.ReadOnly
	return &csi.NodePublishVolumeResponse{}, publish(s.Path, target, readOnly)
}

// revive mounts again if bassd has died, since the kubelet does not stage a second time for a pod
// that replaces another. It never takes over.
func revive(h host, s staging) error {
	status, err := h.status(s.Path)
	switch {
	case err != nil:
		return err
	case status == nil || status.State == "dead":
		return s.mount(h)
	case !status.isServing():
		return refused("the mount of %s is %s", s.Source, status)
	}
	return nil
}

func publish(stagingPath, target string, readOnly bool) error {
	staged, err := mountAt(stagingPath)
	if err != nil {
		return err
	}
	// The pod would get the empty directory beneath.
	if staged == nil {
		return refused("the plugin cannot see the mount at %s: give its pod the kubelet's "+
			"directory, with bidirectional propagation", stagingPath)
	}

	present, err := mountAt(target)
	switch {
	case err != nil:
		return err
	case present == nil:
	case present.device != staged.device && !isDead(target):
		return conflict("something else is mounted at %s: unpublish it first", target)
	case present.device != staged.device:
		if err := unbind(target); err != nil {
			return err
		}
	case present.readOnly != readOnly:
		return conflict("the volume is at %s already, with the other setting of readonly", target)
	default:
		return nil
	}

	if err := os.Mkdir(target, 0o750); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return bind(stagingPath, target, readOnly)
}

func isDead(path string) bool {
	// A dead overlay says ENOTCONN, and a file system that BASS has shut down says EIO.
	_, err := unix.Getxattr(path, "user.bass", nil)
	return err == unix.ENOTCONN || err == unix.EIO
}

func (n node) NodeUnpublishVolume(
	_ context.Context, request *csi.NodeUnpublishVolumeRequest,
) (*csi.NodeUnpublishVolumeResponse, error) {
	target, err := parsePath(request.TargetPath, "target path")
	if err != nil {
		return nil, err
	}
	w, _, err := n.begin(request.VolumeId)
	if err != nil {
		return nil, err
	}
	defer w.close()

	if err := unbind(target); err != nil {
		return nil, err
	}
	if err := unix.Rmdir(target); err != nil && err != unix.ENOENT {
		return nil, fmt.Errorf("cannot remove the mount point %s: %w", target, err)
	}
	return &csi.NodeUnpublishVolumeResponse{}, nil
}
