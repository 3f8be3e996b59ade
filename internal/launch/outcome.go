package launch

import (
	"context"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Outcome is the way in which a command ended.
type Outcome struct {
	status  unix.WaitStatus
	signals <-chan os.Signal
}

// Interruptible returns a context that also ends a little after a signal asks this process to end. The grace is there
// because that may be a late copy of the signal that ended the command, which must not cost the profile.
func (o *Outcome) Interruptible(parent context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(parent)
	go func() {
		for {
			select {
			case s := <-o.signals:
				if s == unix.SIGINT || s == unix.SIGTERM || s == unix.SIGQUIT {
					time.AfterFunc(grace, cancel)
				}
			case <-ctx.Done():
				return
			}
		}
	}()
	return ctx, cancel
}

// Mirror kills this process with the signal that killed the command, if one did. Otherwise it returns the status to
// exit with; so it does in a container's first process, which signals do not kill.
func (o *Outcome) Mirror() int {
	if !o.status.Signaled() {
		return o.status.ExitStatus()
	}
	// A core dump of this process could replace the command's.
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
	raise(o.status.Signal())
	return 128 + int(o.status.Signal())
}
