// What is done to a volume as a block device, before it is mounted: taking it from the
// mount that is to go, and formatting it if it is blank. The mount itself never has `takeover`.

package main

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
)

// A file system that has lost its superblock has other metadata within this much.
const blankBytes = 16 << 20

// The device has a name, so that the next call finds one that a killed call has left.
func devicePath(id string) string {
	return filepath.Join(cmp.Or(os.Getenv("BASS_DEVICE_DIR"), "/dev/bass"), "csi-"+digest(id))
}

func prepare(h host, w *workspace, s staging, evict string) error {
	holder, err := findHolder(h, w, s.volume, s.Login)
	if err != nil {
		return err
	}
	device := devicePath(s.ID)
	options := []string{"device=" + filepath.Base(device)}
	if holder != "" && holder == evict {
		slog.Warn("taking over", "source", s.Source, "from", holder)
		options = append(options, "takeover")
	}
	err = h.bassctlWith([]string{"attach", string(s.Source)}, s.deviceOptions(), s.Login, options)
	if err != nil && holder != "" && strings.HasSuffix(err.Error(), "use the option takeover") {
		return refused("%s is held by a mount (key %s) that this node's attachment does not name; "+
			"if the pod should run here, stop it until the volume is detached", s.Source, holder)
	}
	if err != nil {
		return err
	}
	return errors.Join(formatIfBlank(h, device, s.volume), h.bassctl("detach", device))
}

func detachLeftover(h host, id string) error {
	status, err := h.status(devicePath(id))
	if err != nil || status == nil {
		return err
	}
	return release(h, "detach", devicePath(id), status)
}

// release uses force only on what is lost. Anything else may still have writes to deliver.
func release(h host, command, path string, status *mountStatus) error {
	if !status.isLost() {
		return h.bassctl(command, path)
	}
	slog.Warn("clearing", "path", path, "status", status)
	err := h.bassctl(command, "--force", path)
	// bassctl also fails to tell of the writes that were lost.
	if left, unknown := h.status(path); unknown == nil && left == nil {
		return nil
	}
	return err
}

func formatIfBlank(h host, device string, v volume) error {
	if v.ReadOnly {
		return nil
	}
	blank, err := isBlank(h, device)
	if err != nil {
		return fmt.Errorf("cannot tell whether %s is blank: %w", v.Source, err)
	}
	if !blank {
		return nil
	}
	slog.Info("formatting", "source", v.Source, "type", v.fsType)
	if _, err := h.run("mkfs."+v.fsType, "-q", device); err != nil {
		return fmt.Errorf("cannot make %s on %s: %w", v.fsType, v.Source, err)
	}
	return nil
}

func isBlank(h host, device string) (bool, error) {
	// wipefs only lists here. It knows the signatures that lie at the end of a device, too.
	signatures, err := h.query("wipefs", "--no-act", "--noheadings", device)
	if err != nil || len(signatures) > 0 {
		return false, err
	}
	const differ = 1
	_, err = h.query("cmp", "--silent", fmt.Sprint("--bytes=", blankBytes), device, "/dev/zero")
	if exitedWith(err, differ) {
		return false, nil
	}
	return err == nil, err
}
