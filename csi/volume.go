// What a request says about a volume and its use, checked.

package main

import (
	"cmp"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
)

// The volume attributes.
const (
	sourceAttribute  = "source"
	optionsAttribute = "options"
	growAttribute    = "grow" // restored, and so perhaps larger than its file system
)

type access struct {
	ReadOnly   bool
	MountFlags []string
	fsType     string // for a blank volume
}

type volume struct {
	Source  source
	Options []string
	access
}

func parseAccess(capability *csi.VolumeCapability) (access, error) {
	if capability == nil {
		return access{}, missing("volume capability")
	}
	mount := capability.GetMount()
	if mount == nil {
		return access{}, invalid("BASS volumes are file systems: use volumeMode Filesystem")
	}
	fsType := cmp.Or(mount.FsType, "ext4")
	if fsType != "ext4" && fsType != "xfs" {
		return access{}, invalid("BASS cannot mount %q: give the fsType ext4 or xfs", fsType)
	}
	flags, err := parseMountFlags(mount.MountFlags)
	if err != nil {
		return access{}, err
	}

	switch capability.GetAccessMode().GetMode() {
	case csi.VolumeCapability_AccessMode_SINGLE_NODE_WRITER:
		return access{slices.Contains(flags, "ro"), flags, fsType}, nil
	case csi.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY,
		csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY:
		return access{true, flags, fsType}, nil
	}
	return access{}, invalid("only one node may write to a BASS volume: use the access mode " +
		"ReadWriteOnce, ReadWriteOncePod or ReadOnlyMany")
}

func parseVolume(
	id string, attributes map[string]string, capability *csi.VolumeCapability,
) (volume, error) {
	if id == "" {
		return volume{}, missing("volume ID")
	}
	access, err := parseAccess(capability)
	if err != nil {
		return volume{}, err
	}
	source, err := sourceOf(id, attributes[sourceAttribute])
	if err != nil {
		return volume{}, err
	}
	mode := capability.AccessMode.Mode
	if mode == csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY && !source.isRBD() {
		return volume{}, invalid("only one node can mount %s, even to read it: use the access mode "+
			"ReadWriteOnce, and the mount option ro", source)
	}
	options, err := parseOptions(attributes[optionsAttribute])
	access.ReadOnly = access.ReadOnly || source.isSnapshot()
	return volume{source, options, access}, err
}

func sourceOf(id, attribute string) (source, error) {
	_, err := parseVolumeID(id)
	switch isCreated := err == nil; {
	case isCreated && attribute != "" && attribute != id:
		return "", invalid("%s has another image as its attribute source: remove that", id)
	case isCreated:
		return source(id), nil
	case attribute == "":
		return "", notFound("the volume %q has no attribute source: give it the URL of a LUN or "+
			"an image", id)
	}
	return parseSource(attribute)
}

func (v volume) equals(other volume) bool {
	return v.Source == other.Source && slices.Equal(v.mountOptions(), other.mountOptions())
}

// isExclusive says that a mount holds the volume against all others, as even a LUN's reader does.
func (v volume) isExclusive() bool {
	return !v.ReadOnly || !v.Source.isRBD()
}

func (v volume) mountOptions() []string {
	options := slices.Clone(v.Options)
	for _, flag := range v.MountFlags {
		if flag != "ro" && flag != "rw" {
			options = append(options, "fs-options="+flag)
		}
	}
	if v.ReadOnly {
		options = append(options, "ro")
	}
	return options
}

// deviceOptions are those that say how to reach the volume, and which part of it is meant.
func (v volume) deviceOptions() []string {
	names := []string{"portal", "mailbox", "timeout", "partition", "uuid", "ro"}
	return slices.DeleteFunc(v.mountOptions(), func(option string) bool {
		name, _, _ := strings.Cut(option, "=")
		return !slices.Contains(names, name)
	})
}

func (v volume) furtherPortals() []string {
	var portals []string
	for _, option := range v.Options {
		if portal, ok := strings.CutPrefix(option, "portal="); ok {
			portals = append(portals, portal)
		}
	}
	return portals
}
