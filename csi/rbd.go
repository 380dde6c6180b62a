// Ceph's programs. rbd exits with the errno of its failure.

package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
)

type rbd struct {
	locks *os.File
	login []string
}

// newRBD takes the login as storeLogin returns it.
func newRBD(w *workspace, login []string) rbd {
	asFlag := strings.NewReplacer("ceph-conf=", "--conf=", "ceph-user=", "--id=")
	r := rbd{locks: w.locks}
	for _, option := range login {
		r.login = append(r.login, asFlag.Replace(option))
	}
	return r
}

const connectTimeout = "--client-mount-timeout=20"

var rbdSettings = []string{
	connectTimeout,
	// With these two, Ceph keeps what clones need in its trash, and removes it with the last one.
	"--rbd-default-clone-format=2",
	"--rbd-move-parent-to-trash-on-remove=true",
}

func (r rbd) output(arguments ...string) ([]byte, error) {
	output, err := runProgram(r.locks, slices.Concat([]string{"rbd"}, r.login, rbdSettings, arguments)...)
	// A failure to connect may have that errno too, and says nothing of the image.
	if exitedWith(err, int(syscall.ENOENT)) && !strings.Contains(err.Error(), "couldn't connect") {
		return nil, notFound("'rbd %s' found no such pool, image or snapshot: %v",
			strings.Join(arguments, " "), err)
	}
	if err != nil {
		return nil, fmt.Errorf("'rbd %s' failed: %w", strings.Join(arguments, " "), err)
	}
	return output, nil
}

func (r rbd) run(arguments ...string) error {
	_, err := r.output(arguments...)
	return err
}

// remove is for a command that has nothing to do if its object is gone.
func (r rbd) remove(arguments ...string) error {
	if err := r.run(append(arguments, "--no-progress")...); !isNotFound(err) {
		return err
	}
	return nil
}

func (r rbd) report(into any, arguments ...string) error {
	output, err := r.output(append(arguments, "--format=json")...)
	if err != nil || len(bytes.TrimSpace(output)) == 0 { // as it is for some empty lists
		return err
	}
	if err := json.Unmarshal(output, into); err != nil {
		return fmt.Errorf("cannot read the output of 'rbd %s': %w", strings.Join(arguments, " "), err)
	}
	return nil
}

func (r rbd) sizeBytes(spec string) (int64, error) {
	var info struct{ Size int64 }
	err := r.report(&info, "info", spec)
	return info.Size, err
}

func (r rbd) snapshotNames(spec string) ([]string, error) {
	var snapshots []struct{ Name string }
	err := r.report(&snapshots, "snap", "ls", spec)
	var names []string
	for _, snapshot := range snapshots {
		names = append(names, snapshot.Name)
	}
	return names, err
}

// claimKey is the key of the BASS mount that has claimed the image, or "". RBD's own lock would
// not do: a snapshot breaks that of a dead mount, and the claim stays.
func (r rbd) claimKey(spec string) (string, error) {
	var info struct{ ID string }
	if err := r.report(&info, "info", spec); err != nil {
		return "", err
	}
	pool, namespace, _ := strings.Cut(path.Dir(spec), "/")
	output, err := runProgram(r.locks, slices.Concat([]string{"rados"}, r.login, []string{
		connectTimeout, "--pool", pool, "--namespace", namespace, "--format=json",
		"lock", "info", "rbd_header." + info.ID, "bass",
	})...)
	var claim struct {
		Tag     string
		Lockers []struct{}
	}
	if err == nil {
		err = json.Unmarshal(output, &claim)
	}
	if err != nil {
		return "", fmt.Errorf("cannot find out who holds %s: %w", spec, err)
	}
	if len(claim.Lockers) == 0 {
		return "", nil
	}
	return claim.Tag, nil
}
