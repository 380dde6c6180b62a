// Taking and deleting snapshots on RBD.

package main

import (
	"context"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/types/known/timestamppb"
)

func (controller) CreateSnapshot(
	_ context.Context, request *csi.CreateSnapshotRequest,
) (*csi.CreateSnapshotResponse, error) {
	if request.Name == "" {
		return nil, missing("name")
	}
	if request.SourceVolumeId == "" {
		return nil, missing("source volume ID")
	}
	if err := checkParameters(request.Parameters); err != nil {
		return nil, err
	}
	volume, err := parseVolumeID(request.SourceVolumeId)
	if err != nil {
		return nil, err
	}
	snapshot := snapshotImage(volume.pool, request.Name)
	w, r, err := openImage(snapshot, request.Secrets)
	if err != nil {
		return nil, err
	}
	defer w.discard()
	if err := w.lock(volume.id()); err != nil {
		return nil, err
	}

	l, err := r.readLabel(snapshot)
	if isNotFound(err) {
		l = label{Name: request.Name, Origin: volume.id(), Created: time.Now()}
		if _, err = r.readLabel(volume); err == nil {
			err = r.takeSnapshot(snapshot, volume, l)
		}
	}
	if err != nil {
		return nil, err
	}
	if l.Origin != volume.id() {
		return nil, conflict("the snapshot %q exists, of another volume", request.Name)
	}
	size, err := r.sizeBytes(snapshot.spec())
	return &csi.CreateSnapshotResponse{Snapshot: &csi.Snapshot{
		SnapshotId:     snapshot.id(),
		SourceVolumeId: volume.id(),
		SizeBytes:      size,
		CreationTime:   timestamppb.New(l.Created),
		ReadyToUse:     true,
	}}, err
}

func (controller) DeleteSnapshot(
	_ context.Context, request *csi.DeleteSnapshotRequest,
) (*csi.DeleteSnapshotResponse, error) {
	if request.SnapshotId == "" {
		return nil, missing("snapshot ID")
	}
	i, err := parseSnapshotID(request.SnapshotId)
	if err != nil {
		return &csi.DeleteSnapshotResponse{}, nil
	}
	return &csi.DeleteSnapshotResponse{}, deleteImage(i, request.Secrets)
}
