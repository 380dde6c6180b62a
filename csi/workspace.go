// A call has its volume or snapshot to itself, and a private directory for it.

package main

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// A controller and a node may share a host, and so the run directory.
type service string

const (
	controllerService service = "controller"
	nodeService       service = "node"
)

func (s service) directory() string {
	return filepath.Join(cmp.Or(os.Getenv("BASS_RUN_DIR"), "/run/bass"), "csi", string(s))
}

func (s service) directoryOf(id string) string {
	return filepath.Join(s.directory(), digest(id))
}

type workspace struct {
	directory string
	// Each locked ID is one byte of this file. The programs that a call runs inherit it, so that
	// the repeat of a killed call cannot overtake them.
	locks *os.File
}

func (s service) openWorkspace(id string) (*workspace, error) {
	if err := os.MkdirAll(s.directory(), 0o700); err != nil {
		return nil, fmt.Errorf("%w: give the pod a writable /run/bass", err)
	}
	locks, err := os.OpenFile(filepath.Join(s.directory(), "locks"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	w := &workspace{s.directoryOf(id), locks}
	if err := w.lock(id); err != nil {
		locks.Close()
		return nil, err
	}
	return w, nil
}

func (w *workspace) lock(id string) error {
	sum := sha256.Sum256([]byte(id))
	position := int64(binary.BigEndian.Uint64(sum[:]) >> 2)
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: position, Len: 1}
	err := unix.FcntlFlock(w.locks.Fd(), unix.F_OFD_SETLK, &lock)
	if err == unix.EAGAIN {
		return status.Errorf(codes.Aborted, "an earlier call for %q is still at work: try again", id)
	}
	return err
}

func (w *workspace) close() {
	// A child that another call has just forked shares the file for a moment.
	unix.FcntlFlock(w.locks.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK})
	w.locks.Close()
}

func (w *workspace) path(name string) string {
	return filepath.Join(w.directory, name)
}

// write replaces a file in one step.
func (w *workspace) write(name, text string) error {
	if err := os.MkdirAll(w.directory, 0o700); err != nil {
		return err
	}
	draft := w.path(name + ".new")
	if err := os.WriteFile(draft, []byte(text), 0o600); err != nil {
		return err
	}
	return os.Rename(draft, w.path(name))
}

func (w *workspace) removeFiles() error {
	return os.RemoveAll(w.directory)
}

// discard ends a call that has nothing to keep.
func (w *workspace) discard() {
	w.removeFiles()
	w.close()
}
