// Running other programs. Each runs to its end, even if the caller or the plugin is gone by then:
// half a mkfs would leave a volume that is neither blank nor usable.

package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

type programError struct {
	exitStatus int
	message    string
}

func (e *programError) Error() string { return e.message }

func exitedWith(err error, exitStatus int) bool {
	failure, ok := errors.AsType[*programError](err)
	return ok && failure.exitStatus == exitStatus
}

// runProgram returns the standard output, also of a program that fails. `locks` may be nil.
func runProgram(locks *os.File, words ...string) ([]byte, error) {
	// Not pipes, which would kill the program at its first word after our death.
	stdout, err := memoryFile()
	if err != nil {
		return nil, err
	}
	defer stdout.Close()
	stderr, err := memoryFile()
	if err != nil {
		return nil, err
	}
	defer stderr.Close()

	command := exec.Command(words[0], words[1:]...)
	command.Stdout, command.Stderr = stdout, stderr
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if locks != nil {
		command.ExtraFiles = []*os.File{locks}
	}
	err = command.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		said := strings.ToValidUTF8(strings.TrimSpace(string(contents(stderr))), "?")
		err = &programError{exit.ExitCode(), cmp.Or(said, fmt.Sprintf("%s: %v", words[0], exit))}
	}
	return contents(stdout), err
}

func memoryFile() (*os.File, error) {
	descriptor, err := unix.MemfdCreate("output", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("cannot make a file for a program's output: %w", err)
	}
	return os.NewFile(uintptr(descriptor), "output"), nil
}

func contents(file *os.File) []byte {
	file.Seek(0, io.SeekStart)
	data, _ := io.ReadAll(file)
	return data
}
