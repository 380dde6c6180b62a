// Errors with the codes that the CSI specification gives them. Any other error is Internal.

package main

import (
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func invalid(format string, arguments ...any) error {
	return status.Errorf(codes.InvalidArgument, format, arguments...)
}

func missing(field string) error {
	return invalid("the request has no %s", field)
}

func notFound(format string, arguments ...any) error {
	return status.Errorf(codes.NotFound, format, arguments...)
}

func conflict(format string, arguments ...any) error {
	return status.Errorf(codes.AlreadyExists, format, arguments...)
}

func refused(format string, arguments ...any) error {
	return status.Errorf(codes.FailedPrecondition, format, arguments...)
}

func outOfRange(format string, arguments ...any) error {
	return status.Errorf(codes.OutOfRange, format, arguments...)
}

func isNotFound(err error) bool {
	return status.Code(err) == codes.NotFound
}
