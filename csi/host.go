// Where bassctl and the tools for block devices run: beside the plugin, or with --on-host outside
// of its container, since a mount dies with the container of its bassd.

package main

import (
	"crypto/rand"
	"os"
	"slices"
	"strings"
)

type host struct {
	isOutside bool
	locks     *os.File // of the call, if it has any
}

// query runs a program that changes nothing and leaves nothing behind.
func (h host) query(words ...string) ([]byte, error) {
	if h.isOutside {
		words = slices.Concat(enterHost(), words)
	}
	return runProgram(h.locks, words...)
}

// run runs a program that must outlive the plugin's container, as must any that it starts.
func (h host) run(words ...string) ([]byte, error) {
	if h.isOutside {
		words = slices.Concat(ownScope(), words)
	}
	return h.query(words...)
}

// The pod is in the host's PID namespace already.
func enterHost() []string {
	words := []string{
		"nsenter", "--target=1", "--mount", "--net", "--uts", "--ipc", "--cgroup", "--",
		"/usr/bin/env", "--ignore-environment",
		"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
	}
	for _, variable := range os.Environ() {
		if strings.HasPrefix(variable, "BASS_") {
			words = append(words, variable)
		}
	}
	return words
}

// A scope lasts as long as any of its processes. At shutdown it gets SIGTERM, on which bassd writes
// everything out: after the pods have stopped, before the network does, and with as much time as
// bass@.service has.
func ownScope() []string {
	return []string{
		"systemd-run", "--scope", "--quiet", "--collect",
		"--unit=bass-csi-" + strings.ToLower(rand.Text()),
		"--description=BASS volume for Kubernetes",
		"--property=After=network.target network-online.target remote-fs-pre.target",
		"--property=Before=remote-fs.target kubelet.service containerd.service crio.service",
		"--property=TimeoutStopSec=5min",
		"--",
	}
}
