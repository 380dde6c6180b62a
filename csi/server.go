// The gRPC server, and what is done around every call.

package main

import (
	"context"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"path"
	"syscall"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func serve(socket, nodeName string, onHost bool) error {
	if left, err := os.Lstat(socket); err == nil && left.Mode().Type() == fs.ModeSocket {
		os.Remove(socket)
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	if err != nil {
		return fmt.Errorf("cannot serve the endpoint: %w", err)
	}
	// By the time that we end, the path may be our successor's.
	listener.SetUnlinkOnClose(false)

	server := grpc.NewServer(grpc.UnaryInterceptor(reportCall))
	csi.RegisterIdentityServer(server, identity{})
	csi.RegisterControllerServer(server, controller{onHost: onHost})
	csi.RegisterNodeServer(server, node{id: nodeIDPrefix + nodeName, onHost: onHost})

	stopping, _ := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	context.AfterFunc(stopping, server.GracefulStop)
	slog.Info("serving", "socket", socket, "node", nodeName, "version", version)
	return server.Serve(listener)
}

// reportCall logs a call, and keeps its secrets out of its error, which Kubernetes shows in events.
func reportCall(
	ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler,
) (any, error) {
	reply, err := handle(ctx, request)
	method, subject := path.Base(info.FullMethod), subjectOf(request)
	if err == nil {
		if subject != "" && method != "NodeGetVolumeStats" { // which the kubelet polls
			slog.Info(method, "of", subject)
		}
		return reply, nil
	}

	code, message := codes.Internal, err.Error()
	if failure, hasCode := status.FromError(err); hasCode {
		code, message = failure.Code(), failure.Message()
	}
	if holder, ok := request.(interface{ GetSecrets() map[string]string }); ok {
		message = withoutSecrets(message, holder.GetSecrets())
	}
	slog.Error(method, "of", subject, "code", code, "error", message)
	return nil, status.Error(code, message)
}

func subjectOf(request any) string {
	switch request := request.(type) {
	case interface{ GetVolumeId() string }:
		return request.GetVolumeId()
	case interface{ GetSnapshotId() string }:
		return request.GetSnapshotId()
	case interface{ GetName() string }:
		return request.GetName()
	}
	return ""
}
