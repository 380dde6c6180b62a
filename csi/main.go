// bass-csi is the Container Storage Interface driver of BASS. docs/kubernetes.md is its manual.
package main

import (
	"flag"
	"fmt"
	"log/slog"
	"os"
	"strings"
)

const usage = `Usage: bass-csi --endpoint unix://PATH --node-id NAME [--on-host]

Serve BASS volumes to Kubernetes, as the CSI driver bass-csi. Mounts outlive it.

  --endpoint unix://PATH  the socket to listen on
  --node-id NAME          this node's name
  --on-host               run bassctl on the host, under its systemd; the pod
                          must be privileged and have hostPID
  --version               show the version
`

const exitUsage = 2

var version = "unknown" // set by the linker

func main() {
	flag.Usage = func() { fmt.Fprint(os.Stderr, usage) }
	endpoint := flag.String("endpoint", "", "")
	nodeName := flag.String("node-id", "", "")
	onHost := flag.Bool("on-host", false, "")
	showVersion := flag.Bool("version", false, "")
	flag.Parse()
	if *showVersion {
		fmt.Println(driverName, version)
		return
	}
	socket, isUnix := strings.CutPrefix(*endpoint, "unix://")
	if !isUnix || socket == "" || *nodeName == "" || flag.NArg() > 0 {
		flag.Usage()
		os.Exit(exitUsage)
	}

	slog.SetDefault(slog.New(slog.NewTextHandler(os.Stderr, nil)))
	if err := serve(socket, *nodeName, *onHost); err != nil {
		slog.Error(err.Error())
		os.Exit(1)
	}
}
