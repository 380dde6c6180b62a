// The controller service: what it is, and its calls about any volume.

package main

import (
	"context"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
)

type controller struct {
	csi.UnimplementedControllerServer
	onHost bool
}

// openImage gives a call the image to itself, until it discards the workspace.
func openImage(i image, secrets map[string]string) (*workspace, rbd, error) {
	w, err := controllerService.openWorkspace(i.id())
	if err != nil {
		return nil, rbd{}, err
	}
	login, err := storeLogin(w, source(i.id()), secrets)
	if err != nil {
		w.discard()
		return nil, rbd{}, err
	}
	return w, newRBD(w, login), nil
}

// openLabelled is openImage for an image that must exist, and be the driver's.
func openLabelled(i image, secrets map[string]string) (*workspace, rbd, error) {
	w, r, err := openImage(i, secrets)
	if err != nil {
		return nil, rbd{}, err
	}
	if _, err := r.readLabel(i); err != nil {
		w.discard()
		return nil, rbd{}, err
	}
	return w, r, nil
}

func (controller) ControllerGetCapabilities(
	context.Context, *csi.ControllerGetCapabilitiesRequest,
) (*csi.ControllerGetCapabilitiesResponse, error) {
	var reply csi.ControllerGetCapabilitiesResponse
	for _, call := range []csi.ControllerServiceCapability_RPC_Type{
		csi.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME,
		csi.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME,
		csi.ControllerServiceCapability_RPC_CREATE_DELETE_SNAPSHOT,
		csi.ControllerServiceCapability_RPC_EXPAND_VOLUME,
	} {
		rpc := &csi.ControllerServiceCapability_RPC{Type: call}
		reply.Capabilities = append(reply.Capabilities, &csi.ControllerServiceCapability{
			Type: &csi.ControllerServiceCapability_Rpc{Rpc: rpc},
		})
	}
	return &reply, nil
}

// ControllerPublishVolume changes nothing. It names the mount that the node may evict.
func (c controller) ControllerPublishVolume(
	_ context.Context, request *csi.ControllerPublishVolumeRequest,
) (*csi.ControllerPublishVolumeResponse, error) {
	if request.NodeId == "" {
		return nil, missing("node ID")
	}
	v, err := parseVolume(request.VolumeId, request.VolumeContext, request.VolumeCapability)
	if err != nil {
		return nil, err
	}
	if !strings.HasPrefix(request.NodeId, nodeIDPrefix) {
		return nil, notFound("%q is not the ID of a node that runs bass-csi", request.NodeId)
	}
	if !v.isExclusive() {
		return &csi.ControllerPublishVolumeResponse{}, nil
	}

	w, err := controllerService.openWorkspace(request.VolumeId)
	if err != nil {
		return nil, err
	}
	defer w.discard()
	login, err := storeLogin(w, v.Source, request.Secrets)
	if err != nil {
		return nil, err
	}
	holder, err := findHolder(host{c.onHost, w.locks}, w, v, login)
	if err != nil || holder == "" {
		return &csi.ControllerPublishVolumeResponse{}, err
	}
	return &csi.ControllerPublishVolumeResponse{
		PublishContext: map[string]string{evictKey: holder},
	}, nil
}

// A node that has not let go may keep writing until another needs the volume.
func (controller) ControllerUnpublishVolume(
	_ context.Context, request *csi.ControllerUnpublishVolumeRequest,
) (*csi.ControllerUnpublishVolumeResponse, error) {
	if request.VolumeId == "" {
		return nil, missing("volume ID")
	}
	return &csi.ControllerUnpublishVolumeResponse{}, nil
}

func (controller) ValidateVolumeCapabilities(
	_ context.Context, request *csi.ValidateVolumeCapabilitiesRequest,
) (*csi.ValidateVolumeCapabilitiesResponse, error) {
	if request.VolumeId == "" {
		return nil, missing("volume ID")
	}
	if len(request.VolumeCapabilities) == 0 {
		return nil, missing("volume capability")
	}
	if _, err := sourceOf(request.VolumeId, request.VolumeContext[sourceAttribute]); err != nil {
		return nil, err
	}
	if i, err := parseVolumeID(request.VolumeId); err == nil {
		w, _, err := openLabelled(i, request.Secrets)
		if err != nil {
			return nil, err
		}
		defer w.discard()
	}

	for _, capability := range request.VolumeCapabilities {
		if _, err := parseVolume(request.VolumeId, request.VolumeContext, capability); err != nil {
			return &csi.ValidateVolumeCapabilitiesResponse{Message: err.Error()}, nil
		}
	}
	return &csi.ValidateVolumeCapabilitiesResponse{
		Confirmed: &csi.ValidateVolumeCapabilitiesResponse_Confirmed{
			VolumeContext:      request.VolumeContext,
			VolumeCapabilities: request.VolumeCapabilities,
		},
	}, nil
}
