// A request for a new volume, checked.

package main

import (
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
)

const poolParameter = "pool"

type claim struct {
	name       string
	image      image
	options    []string
	capacity   *csi.CapacityRange
	leastBytes int64
	snapshotID string // to restore, if any
}

func checkParameters(parameters map[string]string, known ...string) error {
	for name := range parameters {
		if !slices.Contains(known, name) && !strings.HasPrefix(name, "csi.storage.k8s.io/") {
			return invalid("the class has the unknown parameter %q: remove it", name)
		}
	}
	return nil
}

func parseClaim(request *csi.CreateVolumeRequest) (claim, error) {
	pool := request.Parameters[poolParameter]
	c := claim{
		name:       request.Name,
		image:      volumeImage(pool, request.Name),
		capacity:   request.CapacityRange,
		snapshotID: request.VolumeContentSource.GetSnapshot().GetSnapshotId(),
	}
	switch {
	case request.Name == "":
		return c, missing("name")
	case len(request.VolumeCapabilities) == 0:
		return c, missing("volume capability")
	case request.VolumeContentSource != nil && c.snapshotID == "":
		return c, invalid("a volume can be made only from a snapshot: take one of the source")
	case len(request.MutableParameters) > 0:
		return c, invalid("BASS volumes have no mutable parameters: use no VolumeAttributesClass")
	}
	for _, capability := range request.VolumeCapabilities {
		access, err := parseAccess(capability)
		if err != nil {
			return c, err
		}
		c.leastBytes = max(c.leastBytes, leastBytes[access.fsType])
	}
	err := checkParameters(request.Parameters, poolParameter, optionsAttribute)
	if err == nil {
		err = checkPool(pool)
	}
	if err == nil {
		c.options, err = parseOptions(request.Parameters[optionsAttribute])
	}
	return c, err
}
