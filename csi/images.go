// The driver's images in Ceph. Each step can be repeated after a kill.
//
// A snapshot is an image of its own: a clone of the volume, with one RBD snapshot from which
// volumes are cloned in turn. So no volume or snapshot ever has to outlive another.

package main

import (
	"encoding/json"
	"fmt"
	"strings"
	"syscall"
	"time"
)

const (
	labelKey        = "bass-csi"
	contentSnapshot = "content"

	// BASS needs exclusive-lock. The others make sparse images and their snapshots cheap.
	imageFeatures = "--image-feature=layering,exclusive-lock,object-map,fast-diff,deep-flatten"
)

// A label, in an image's metadata, proves that the driver has created it.
type label struct {
	Image   string    `json:"image"` // since clones and copies get their original's metadata
	Name    string    `json:"name"`  // as Kubernetes gave it
	Origin  string    `json:"origin,omitempty"`
	Created time.Time `json:"created"`
}

func (r rbd) readLabel(i image) (label, error) {
	var metadata map[string]string
	if err := r.report(&metadata, "image-meta", "list", i.spec()); err != nil {
		return label{}, err
	}
	var found label
	if json.Unmarshal([]byte(metadata[labelKey]), &found) != nil || found.Image != i.name {
		return label{}, refused("the image %s was not created by bass-csi, which leaves it alone: "+
			"rename or remove it yourself", i.spec())
	}
	return found, nil
}

// complete turns the draft into the image.
func (r rbd) complete(i image, l label) error {
	l.Image = i.name
	text, err := json.Marshal(l)
	if err != nil {
		return err
	}
	if err := r.run("image-meta", "set", i.draft().spec(), labelKey, string(text)); err != nil {
		return err
	}
	return r.run("rename", i.draft().spec(), i.spec())
}

// startDraft runs the command that makes the draft, in place of any that a killed call has left.
func (r rbd) startDraft(i image, command ...string) error {
	command = append(command, i.draft().spec(), imageFeatures)
	err := r.run(command...)
	if !exitedWith(err, int(syscall.EEXIST)) {
		return err
	}
	if err := r.removeImage(i.draft()); err != nil {
		return err
	}
	return r.run(command...)
}

func sizeFlag(bytes int64) string {
	return fmt.Sprintf("--size=%dB", bytes)
}

func (r rbd) resize(i image, bytes int64) error {
	return r.run("resize", "--no-progress", sizeFlag(bytes), i.spec())
}

func (r rbd) createBlank(i image, bytes int64, l label) error {
	if err := r.startDraft(i, "create", sizeFlag(bytes)); err != nil {
		return err
	}
	return r.complete(i, l)
}

func (r rbd) restore(i, snapshot image, bytes, originalBytes int64, l label) error {
	err := r.startDraft(i, "clone", snapshot.spec()+"@"+contentSnapshot)
	if err == nil && bytes > originalBytes {
		err = r.resize(i.draft(), bytes)
	}
	if err != nil {
		return err
	}
	return r.complete(i, l)
}

func (r rbd) takeSnapshot(i, volume image, l label) error {
	moment := volume.spec() + "@" + i.name
	err := r.run("snap", "create", "--no-progress", moment)
	// One that a killed call has left may be much older than this call.
	if exitedWith(err, int(syscall.EEXIST)) {
		if err = r.remove("snap", "rm", moment); err == nil {
			err = r.run("snap", "create", "--no-progress", moment)
		}
	}
	if err == nil {
		err = r.startDraft(i, "clone", moment)
	}
	if err == nil {
		err = r.run("snap", "create", "--no-progress", i.draft().spec()+"@"+contentSnapshot)
	}
	if err == nil {
		err = r.remove("snap", "rm", moment)
	}
	if err != nil {
		return err
	}
	return r.complete(i, l)
}

// delete removes an image if it is the driver's.
func (r rbd) delete(i image) error {
	_, err := r.readLabel(i)
	if isNotFound(err) {
		// rbd first moves an image to the trash, and goes on from there if it is asked again.
		return r.remove("rm", i.spec())
	}
	if err != nil {
		return err
	}
	return r.removeImage(i)
}

func (r rbd) removeImage(i image) error {
	names, err := r.snapshotNames(i.spec())
	if err != nil {
		return err
	}
	for _, name := range names {
		if !isOwnSnapshot(i, name) {
			return refused("the image %s has the snapshot %q, which bass-csi did not take: "+
				"remove it with 'rbd snap rm'", i.spec(), name)
		}
	}
	for _, name := range names {
		if err := r.remove("snap", "rm", i.spec()+"@"+name); err != nil {
			return err
		}
	}
	err = r.remove("rm", i.spec())
	if exitedWith(err, int(syscall.EBUSY)) {
		return refused("the image %s is still in use: 'rbd status' shows by whom", i.spec())
	}
	return err
}

func isOwnSnapshot(i image, name string) bool {
	if strings.HasPrefix(i.name, snapshotPrefix) {
		return name == contentSnapshot
	}
	return strings.HasPrefix(name, snapshotPrefix)
}
