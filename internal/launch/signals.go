package launch

import (
	"os"
	"os/signal"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// signalSet has the kernel's layout: bit n-1 is signal n.
type signalSet uint64

const lastSignal = 64

func setOf(signals ...unix.Signal) signalSet {
	var set signalSet
	for _, s := range signals {
		set |= 1 << (s - 1)
	}
	return set
}

func (set signalSet) has(s unix.Signal) bool { return set&setOf(s) != 0 }

func (set signalSet) list() []os.Signal {
	var signals []os.Signal
	for s := unix.Signal(1); s <= lastSignal; s++ {
		if set.has(s) {
			signals = append(signals, s)
		}
	}
	return signals
}

var (
	// failedWrites come of this process's own output, and must end neither it nor the command.
	failedWrites = setOf(unix.SIGPIPE, unix.SIGXFSZ)
	// relayed is every other signal that can be caught, less those that the C library and Go keep for their own use.
	relayed = ^(failedWrites | setOf(unix.SIGKILL, unix.SIGSTOP, unix.SIGCHLD, unix.SIGURG, unix.SIGPROF, 32, 33, 34))
	// stops are the signals of job control.
	stops = setOf(unix.SIGTSTP, unix.SIGTTIN, unix.SIGTTOU)
)

// withInheritedSignals calls start with the same signals ignored and blocked as when this process began, which a new
// process inherits. It returns a channel of the relayed signals.
func withInheritedSignals(start func() error) (<-chan os.Signal, error) {
	ignored, blocked := inheritedSignals()
	signals := make(chan os.Signal, 2*lastSignal)
	signal.Notify(signals, (relayed &^ ignored).list()...)
	for _, s := range (ignored & (relayed | failedWrites)).list() {
		signal.Ignore(s)
	}
	var err error
	withMask(blocked, func() { err = start() })
	// The command may handle a signal that it began by ignoring.
	signal.Notify(signals, relayed.list()...)
	signal.Ignore(failedWrites.list()...)
	return signals, err
}

// withMask calls f on a thread that blocks exactly the given signals.
func withMask(blocked signalSet, f func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var mask, before unix.Sigset_t
	mask.Val[0] = uint64(blocked)
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &mask, &before)
	f()
	_ = unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil)
}

// useDefault gives a signal its default action, and returns a function that undoes that. Package signal cannot do it:
// its Reset leaves Go's handler in place.
func useDefault(s unix.Signal) (undo func()) {
	type action [4]uint64 // handler, flags, restorer, mask
	swap := func(a *action) (before action) {
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(s),
			uintptr(unsafe.Pointer(a)), uintptr(unsafe.Pointer(&before)), unsafe.Sizeof(signalSet(0)), 0, 0)
		return before
	}
	before := swap(&action{})
	return func() { swap(&before) }
}

// raise lets a signal take its default action on this process. After a stop, it returns when the process continues.
func raise(s unix.Signal) {
	defer useDefault(s)()
	withMask(0, func() { _ = unix.Tgkill(unix.Getpid(), unix.Gettid(), s) })
}
