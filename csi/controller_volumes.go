// Creating, expanding and deleting volumes on RBD.

package main

import (
	"context"
	"strings"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
)

func (controller) CreateVolume(
	_ context.Context, request *csi.CreateVolumeRequest,
) (*csi.CreateVolumeResponse, error) {
	c, err := parseClaim(request)
	if err != nil {
		return nil, err
	}
	w, r, err := openImage(c.image, request.Secrets)
	if err != nil {
		return nil, err
	}
	defer w.discard()

	l, err := r.readLabel(c.image)
	if isNotFound(err) {
		l, err = create(r, c)
	}
	if err != nil {
		return nil, err
	}
	size, err := r.sizeBytes(c.image.spec())
	if err != nil {
		return nil, err
	}
	if l.Origin != c.snapshotID || !isWithin(size, c.capacity) {
		return nil, conflict("the volume %q exists, with another size or source", c.name)
	}

	attributes := map[string]string{}
	if len(c.options) > 0 {
		attributes[optionsAttribute] = strings.Join(c.options, ",")
	}
	if c.snapshotID != "" {
		attributes[growAttribute] = "true"
	}
	return &csi.CreateVolumeResponse{Volume: &csi.Volume{
		VolumeId:      c.image.id(),
		CapacityBytes: size,
		VolumeContext: attributes,
		ContentSource: request.VolumeContentSource,
	}}, nil
}

func create(r rbd, c claim) (label, error) {
	l := label{Name: c.name, Origin: c.snapshotID, Created: time.Now()}
	if c.snapshotID == "" {
		size, err := chooseSize(c.capacity, c.leastBytes, defaultBytes)
		if err != nil {
			return l, err
		}
		return l, r.createBlank(c.image, size, l)
	}

	snapshot, err := parseSnapshotID(c.snapshotID)
	if err != nil {
		return l, err
	}
	// One Ceph user may serve the pools or namespaces of several tenants.
	if snapshot.pool != c.image.pool {
		return l, invalid("the snapshot %s is not in %s: restore it with a StorageClass of its "+
			"own pool", c.snapshotID, c.image.pool)
	}
	if _, err := r.readLabel(snapshot); err != nil {
		return l, err
	}
	original, err := r.sizeBytes(snapshot.spec())
	if err != nil {
		return l, err
	}
	size, err := chooseSize(c.capacity, original, original)
	if err != nil {
		return l, err
	}
	return l, r.restore(c.image, snapshot, size, original, l)
}

func (controller) ControllerExpandVolume(
	_ context.Context, request *csi.ControllerExpandVolumeRequest,
) (*csi.ControllerExpandVolumeResponse, error) {
	if request.VolumeId == "" {
		return nil, missing("volume ID")
	}
	if request.CapacityRange == nil {
		return nil, missing("capacity range")
	}
	i, err := parseVolumeID(request.VolumeId)
	if err != nil {
		return nil, err
	}
	w, r, err := openLabelled(i, request.Secrets)
	if err != nil {
		return nil, err
	}
	defer w.discard()

	present, err := r.sizeBytes(i.spec())
	if err != nil {
		return nil, err
	}
	size, err := chooseSize(request.CapacityRange, present, present)
	if err == nil && size > present {
		err = r.resize(i, size)
	}
	return &csi.ControllerExpandVolumeResponse{CapacityBytes: size, NodeExpansionRequired: true}, err
}

func (controller) DeleteVolume(
	_ context.Context, request *csi.DeleteVolumeRequest,
) (*csi.DeleteVolumeResponse, error) {
	if request.VolumeId == "" {
		return nil, missing("volume ID")
	}
	i, err := parseVolumeID(request.VolumeId)
	if err != nil { // a static volume, which stays
		return &csi.DeleteVolumeResponse{}, nil
	}
	return &csi.DeleteVolumeResponse{}, deleteImage(i, request.Secrets)
}

func deleteImage(i image, secrets map[string]string) error {
	w, r, err := openImage(i, secrets)
	if err != nil {
		return err
	}
	defer w.discard()
	return r.delete(i)
}
