// Package launch runs a command as if nothing stood between it and its caller, and names the files that a run writes.
//
// The command shares this process's group, terminal and descriptors. It gets each signal once, whether that was sent to
// this process alone or to the whole group. It outlives this process if that is killed or crashes.
package launch

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// StartError says that a command could not be started.
type StartError struct {
	Name string
	Err  error
}

func (e *StartError) Error() string {
	if errors.Is(e.Err, exec.ErrNotFound) {
		return e.Name + ": command not found"
	}
	if errno, ok := errors.AsType[syscall.Errno](e.Err); ok {
		return fmt.Sprintf("%s: %v", e.Name, errno)
	}
	return fmt.Sprintf("%s: %v", e.Name, e.Err)
}

// Status is the exit status that a shell gives: 127 for a command that is not there, and 126 for one that cannot run.
func (e *StartError) Status() int {
	if errors.Is(e.Err, exec.ErrNotFound) || errors.Is(e.Err, fs.ErrNotExist) {
		return 127
	}
	return 126
}

// Command is a program that was found, with its arguments.
type Command struct {
	path string
	args []string
}

// Find looks for args[0] as a shell does. Its error is a *StartError.
func Find(args []string) (Command, error) {
	path, err := exec.LookPath(args[0])
	if err == nil || errors.Is(err, exec.ErrDot) {
		return Command{path, args}, nil
	}
	if !strings.Contains(args[0], "/") {
		for _, folder := range filepath.SplitList(os.Getenv("PATH")) {
			if info, statErr := os.Stat(filepath.Join(folder, args[0])); statErr == nil && !info.IsDir() {
				err = unix.EACCES
			}
		}
	}
	return Command{}, &StartError{args[0], err}
}

// Run starts the command and stands in for it until it ends. Its error is a *StartError.
//
// Run takes over this process's signals, and hands its inherited descriptors, except standard error, over to the
// command. A program calls it once, finishes its own work, and then ends as Outcome.Mirror says.
func (c Command) Run(env []string) (*Outcome, error) {
	var pid int
	signals, err := withInheritedSignals(func() (err error) {
		attributes := &syscall.ProcAttr{Env: env, Files: []uintptr{0, 1, 2}}
		pid, err = syscall.ForkExec(c.path, c.args, attributes)
		if errors.Is(err, unix.ENOEXEC) && isText(c.path) {
			pid, err = syscall.ForkExec("/bin/sh", append([]string{"sh", c.path}, c.args[1:]...), attributes)
		}
		return err
	})
	if err != nil {
		return nil, &StartError{c.args[0], err}
	}
	releaseDescriptors()
	status := relay(pid, signals)
	// A background process that catches SIGTTOU would retry a refused write to the terminal without end.
	for _, s := range stops.list() {
		useDefault(s.(unix.Signal))
	}
	return &Outcome{status, signals}, nil
}

// isText tells a script with no #! line, which shells run, from a program for another machine.
func isText(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	head := make([]byte, 80)
	n, _ := file.Read(head)
	return !strings.Contains(string(head[:n]), "\x00")
}

// releaseDescriptors drops this process's copies of what the command inherited, so that the other end of a pipe sees
// the command close it. Descriptors that Go opened are close-on-exec, and stay.
func releaseDescriptors() {
	if null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0); err == nil {
		_ = unix.Dup3(null, 0, 0)
		_ = unix.Dup3(null, 1, 0)
		_ = unix.Close(null)
	}
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); fd > 2 && err == nil && flags&unix.FD_CLOEXEC == 0 {
			_ = unix.Close(fd)
		}
	}
}
