// The record of a volume on this node. It lies beside the volume's secrets from before the mount
// until after the unmount, and is all that one run of the plugin leaves to the next.

package main

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

const stagingFile = "staging.json"

type staging struct {
	ID    string
	Path  string
	Login []string // the options that name the files with the secrets
	volume
}

// loadStaging is nil if there is no record.
func loadStaging(id string) (*staging, error) {
	text, err := os.ReadFile(filepath.Join(nodeService.directoryOf(id), stagingFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var s staging
	return &s, json.Unmarshal(text, &s)
}

func (s staging) save(w *workspace) error {
	text, err := json.Marshal(s)
	if err != nil {
		return err
	}
	return w.write(stagingFile, string(text))
}

func (s staging) mount(h host) error {
	return h.bassctlWith([]string{"mount", string(s.Source), s.Path}, s.mountOptions(), s.Login)
}
