// bassctl's commands and reports.

package main

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

func optionFlag(lists ...[]string) []string {
	if options := slices.Concat(lists...); len(options) > 0 {
		return []string{"-o", strings.Join(options, ",")}
	}
	return nil
}

func (h host) bassctl(arguments ...string) error {
	_, err := h.run(append([]string{"bassctl"}, arguments...)...)
	return err
}

// bassctlWith is for the commands that take lists of options.
func (h host) bassctlWith(arguments []string, options ...[]string) error {
	return h.bassctl(append(arguments, optionFlag(options...)...)...)
}

// report decodes the JSON of a command, which exits with 1 also when it has bad news.
func (h host) report(into any, arguments ...string) error {
	output, err := h.query(slices.Concat([]string{"bassctl"}, arguments, []string{"--json"})...)
	if len(output) == 0 && err != nil {
		return err
	}
	if err := json.Unmarshal(output, into); err != nil {
		return fmt.Errorf("cannot read the output of 'bassctl %s': %w", arguments[0], err)
	}
	return nil
}

type mountStatus struct {
	State    string
	Reason   string
	Features map[string]struct{ State, Reason string }
}

// status is nil if BASS has nothing at the path, not even a stale mount.
func (h host) status(path string) (*mountStatus, error) {
	var status mountStatus
	err := h.report(&status, "status", path)
	if exitedWith(err, 1) && strings.HasSuffix(err.Error(), " is not a BASS mount") {
		return nil, nil
	}
	return &status, err
}

func (s *mountStatus) String() string {
	if s.Reason == "" {
		return s.State
	}
	return s.State + ": " + s.Reason
}

func (s *mountStatus) isHealthy() bool {
	return s.State == "ok" || s.State == "frozen"
}

// isLost says that the mount will never write again, so that nothing is lost by forcing it off.
func (s *mountStatus) isLost() bool {
	return s.State == "dead" || s.Features["reservation"].State == "failed"
}

func (s *mountStatus) isServing() bool {
	return (s.isHealthy() || s.State == "degraded") && !s.isLost()
}
