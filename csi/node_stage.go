// Staging: the one BASS mount of a volume on a node.

package main

import (
	"context"
	"log/slog"

	"github.com/container-storage-interface/spec/lib/go/csi"
)

func (n node) NodeStageVolume(
	_ context.Context, request *csi.NodeStageVolumeRequest,
) (*csi.NodeStageVolumeResponse, error) {
	path, err := parsePath(request.StagingTargetPath, "staging path")
	if err != nil {
		return nil, err
	}
	v, err := parseVolume(request.VolumeId, request.VolumeContext, request.VolumeCapability)
	if err != nil {
		return nil, err
	}
	w, h, err := n.begin(request.VolumeId)
	if err != nil {
		return nil, err
	}
	defer w.close()

	wanted := staging{ID: request.VolumeId, Path: path, volume: v}
	staged, err := isStaged(h, wanted)
	if err == nil && !staged {
		err = stage(h, w, wanted, request.Secrets, request.PublishContext[evictKey])
	}
	if err != nil {
		return nil, err
	}
	// ext4 does not grow while it has errors, which must not keep anybody from their data.
	if request.VolumeContext[growAttribute] != "" && !v.ReadOnly {
		if err := h.bassctl("grow", path); err != nil {
			slog.Warn("the file system may not fill its volume", "source", v.Source, "error", err)
		}
	}
	return &csi.NodeStageVolumeResponse{}, nil
}

// isStaged also clears a mount of the volume that is lost.
func isStaged(h host, wanted staging) (bool, error) {
	earlier, err := loadStaging(wanted.ID)
	if earlier == nil || err != nil {
		return false, err
	}
	status, err := h.status(earlier.Path)
	switch {
	case status == nil || err != nil:
		return false, err
	case status.isLost():
		return false, release(h, "umount", earlier.Path, status)
	case earlier.Path != wanted.Path || !earlier.equals(wanted.volume):
		return false, conflict("the volume %q is staged at %s already, and not as this call asks: "+
			"unstage it first", wanted.ID, earlier.Path)
	case !status.isServing():
		return false, refused("the mount of %s is %s", earlier.Source, status)
	}
	return true, nil
}

func stage(h host, w *workspace, s staging, secrets map[string]string, evict string) error {
	other, err := mountAt(s.Path)
	if err != nil {
		return err
	}
	if other != nil {
		return conflict("something else is mounted at %s: unmount it", s.Path)
	}
	if err := detachLeftover(h, s.ID); err != nil {
		return err
	}
	if s.Login, err = storeLogin(w, s.Source, secrets); err != nil {
		return err
	}
	if err := s.save(w); err != nil {
		return err
	}

	if s.isExclusive() {
		err = prepare(h, w, s, evict)
	}
	if err == nil {
		err = s.mount(h)
	}
	// The kubelet does not unstage what has failed to stage, so the secrets would stay.
	if err != nil {
		unstage(h, w, s.ID, s.Path)
	}
	return err
}

func (n node) NodeUnstageVolume(
	_ context.Context, request *csi.NodeUnstageVolumeRequest,
) (*csi.NodeUnstageVolumeResponse, error) {
	path, err := parsePath(request.StagingTargetPath, "staging path")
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
	if s != nil && s.Path == path {
		return &csi.NodeUnstageVolumeResponse{}, unstage(h, w, s.ID, path)
	}
	// Success would tell Kubernetes that the volume is free to move.
	other, err := mountAt(path)
	if other != nil {
		return nil, refused("the plugin has no record of the mount at %s: give its pod the host's "+
			"/run/bass, and run 'bassctl umount' on the node", path)
	}
	return &csi.NodeUnstageVolumeResponse{}, err
}

func unstage(h host, w *workspace, id, path string) error {
	status, err := h.status(path)
	if err == nil && status != nil {
		err = release(h, "umount", path, status)
	}
	if err == nil {
		err = detachLeftover(h, id)
	}
	if err != nil {
		return err
	}
	return w.removeFiles()
}
