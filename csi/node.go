// The node service: what it is, and its calls about a volume that is mounted.

package main

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
)

// By this, the controller tells the ID of a node that runs the driver from any other text.
const nodeIDPrefix = "node/"

type node struct {
	csi.UnimplementedNodeServer
	id     string
	onHost bool
}

// begin gives a call the volume to itself, until it closes the workspace.
func (n node) begin(id string) (*workspace, host, error) {
	if id == "" {
		return nil, host{}, missing("volume ID")
	}
	w, err := nodeService.openWorkspace(id)
	if err != nil {
		return nil, host{}, err
	}
	return w, host{n.onHost, w.locks}, nil
}

func (n node) NodeGetInfo(
	context.Context, *csi.NodeGetInfoRequest,
) (*csi.NodeGetInfoResponse, error) {
	return &csi.NodeGetInfoResponse{NodeId: n.id}, nil
}

func (node) NodeGetCapabilities(
	context.Context, *csi.NodeGetCapabilitiesRequest,
) (*csi.NodeGetCapabilitiesResponse, error) {
	var reply csi.NodeGetCapabilitiesResponse
	for _, call := range []csi.NodeServiceCapability_RPC_Type{
		csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME,
		csi.NodeServiceCapability_RPC_GET_VOLUME_STATS,
		csi.NodeServiceCapability_RPC_VOLUME_CONDITION,
		csi.NodeServiceCapability_RPC_EXPAND_VOLUME,
	} {
		reply.Capabilities = append(reply.Capabilities, &csi.NodeServiceCapability{
			Type: &csi.NodeServiceCapability_Rpc{Rpc: &csi.NodeServiceCapability_RPC{Type: call}},
		})
	}
	return &reply, nil
}

// findMounted returns the record of a volume that is staged or published at the path, and the
// mount there.
func findMounted(id, path string) (*staging, *mountEntry, error) {
	if id == "" {
		return nil, nil, missing("volume ID")
	}
	if path == "" {
		return nil, nil, missing("volume path")
	}
	s, err := loadStaging(id)
	if err != nil {
		return nil, nil, err
	}
	if s != nil && filepath.IsAbs(path) {
		resolved, err := parsePath(path, "volume path")
		if err != nil {
			return nil, nil, err
		}
		if entry, err := mountAt(resolved); entry != nil || err != nil {
			return s, entry, err
		}
	}
	return nil, nil, notFound("the volume %q is not mounted at %s", id, path)
}

func (n node) NodeGetVolumeStats(
	_ context.Context, request *csi.NodeGetVolumeStatsRequest,
) (*csi.NodeGetVolumeStatsResponse, error) {
	s, published, err := findMounted(request.VolumeId, request.VolumePath)
	if err != nil {
		return nil, err
	}
	status, err := host{isOutside: n.onHost}.status(s.Path)
	if err != nil {
		return nil, err
	}
	if status != nil && !status.isServing() { // so statfs could hang
		return abnormal(status.String()), nil
	}
	staged, err := mountAt(s.Path)
	if err != nil {
		return nil, err
	}
	if status == nil || staged == nil || staged.device != published.device {
		return abnormal("the pod has a mount that has ended: delete the pod"), nil
	}

	var space unix.Statfs_t
	if err := unix.Statfs(request.VolumePath, &space); err != nil {
		return abnormal(fmt.Sprintf("%s, and statfs fails: %v", status, err)), nil
	}
	return &csi.NodeGetVolumeStatsResponse{
		Usage:           usageOf(space),
		VolumeCondition: &csi.VolumeCondition{Abnormal: !status.isHealthy(), Message: status.String()},
	}, nil
}

func abnormal(message string) *csi.NodeGetVolumeStatsResponse {
	return &csi.NodeGetVolumeStatsResponse{
		// The kubelet drops a reply that has no usage, and the condition with it.
		Usage:           usageOf(unix.Statfs_t{}),
		VolumeCondition: &csi.VolumeCondition{Abnormal: true, Message: message},
	}
}

func usageOf(space unix.Statfs_t) []*csi.VolumeUsage {
	bytes := func(blocks uint64) int64 { return int64(blocks) * int64(space.Frsize) }
	return []*csi.VolumeUsage{{
		Unit:      csi.VolumeUsage_BYTES,
		Total:     bytes(space.Blocks),
		Available: bytes(space.Bavail),
		Used:      bytes(space.Blocks - space.Bfree),
	}, {
		Unit:      csi.VolumeUsage_INODES,
		Total:     int64(space.Files),
		Available: int64(space.Ffree),
		Used:      int64(space.Files - space.Ffree),
	}}
}

func (n node) NodeExpandVolume(
	_ context.Context, request *csi.NodeExpandVolumeRequest,
) (*csi.NodeExpandVolumeResponse, error) {
	w, h, err := n.begin(request.VolumeId)
	if err != nil {
		return nil, err
	}
	defer w.close()
	s, _, err := findMounted(request.VolumeId, request.VolumePath)
	if err != nil {
		return nil, err
	}
	return &csi.NodeExpandVolumeResponse{}, h.bassctl("grow", s.Path)
}
