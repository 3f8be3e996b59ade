package launch_test

import (
	"bufio"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/gpuspan/gpuspan/internal/standin"
)

var caught = []os.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGUSR1, unix.SIGALRM, unix.SIGTERM, unix.SIGWINCH, unix.SIGABRT, unix.SIGXCPU}

// marker is sent to gpuspan after another signal. Signals are passed on in order, so no repeat comes after it.
const marker = unix.SIGUSR2

// listener is the listen command under gpuspan.
type listener struct {
	t                *testing.T
	line             func() string
	gpuspan, command int
}

func listenArgs(t *testing.T) []string {
	self, err := os.Executable()
	standin.Must(t, err)
	return []string{self, "listen"}
}

// await returns once the command listens, and gpuspan has begun to pass signals on.
func await(t *testing.T, line func() string) listener {
	l := listener{t: t, line: line}
	for l.command == 0 {
		_, number, _ := strings.Cut(line(), "pid ")
		_, _ = fmt.Sscan(number, &l.command)
	}
	_, err := fmt.Sscan(status(l.command, "PPid"), &l.gpuspan)
	standin.Must(t, err)
	l.quiet()
	return l
}

func status(pid int, field string) string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(text), "\n"+field+":")
	return append(strings.Fields(rest), "")[0]
}

// quiet checks that no signal is on its way to the command.
func (l listener) quiet() {
	l.t.Helper()
	standin.Must(l.t, unix.Kill(l.gpuspan, marker))
	expect(l.t, l.line(), unix.SignalName(marker))
}

func (l listener) getsOnce(s os.Signal) {
	l.t.Helper()
	expect(l.t, l.line(), unix.SignalName(s.(unix.Signal)))
	l.quiet()
}

func (l listener) untilStopped(want bool) {
	l.t.Helper()
	standin.Until(l.t, fmt.Sprint("stopped is ", want), func() bool {
		return (status(l.gpuspan, "State") == "T") == want && (status(l.command, "State") == "T") == want
	})
}

func TestEachSignalArrivesOnce(t *testing.T) {
	p := start(t, run(t, listenArgs(t)...)...)
	l := await(t, p.Line)
	for _, s := range caught {
		for _, target := range []int{-l.gpuspan, l.gpuspan, l.command} {
			standin.Must(t, unix.Kill(target, s.(unix.Signal)))
			l.getsOnce(s)
		}
	}
	p.Finish()
}

func TestFailedWritesAreNotTheCommands(t *testing.T) {
	p := start(t, run(t, listenArgs(t)...)...)
	l := await(t, p.Line)
	standin.Must(t, unix.Kill(l.gpuspan, unix.SIGXFSZ))
	standin.Must(t, unix.Kill(l.gpuspan, unix.SIGPIPE))
	l.quiet()
	p.Finish()
}

func TestGroupSignalReachesACommandThatLeftTheGroup(t *testing.T) {
	p := start(t, run(t, append([]string{"setsid"}, listenArgs(t)...)...)...)
	l := await(t, p.Line)
	standin.Must(t, unix.Kill(-l.gpuspan, unix.SIGINT))
	l.getsOnce(unix.SIGINT)
	p.Finish()
}

func TestTerminationEndsBoth(t *testing.T) {
	p := start(t, run(t, "sh", "-c", "echo ready; exec sleep 3600")...)
	p.Line()
	standin.Must(t, p.Cmd.Process.Signal(unix.SIGTERM))
	expect(t, p.Wait(), "signal: terminated")
	if unix.Kill(-p.Cmd.Process.Pid, 0) == nil {
		t.Error("a process was left behind")
	}
}

func TestStopAndContinue(t *testing.T) {
	p := start(t, run(t, listenArgs(t)...)...)
	l := await(t, p.Line)
	for _, target := range []int{l.gpuspan, -l.gpuspan} {
		standin.Must(t, unix.Kill(target, unix.SIGTSTP))
		l.untilStopped(true)
		standin.Must(t, unix.Kill(target, unix.SIGCONT))
		l.untilStopped(false)
		l.quiet()
	}
	// Nothing would continue a gpuspan that stopped along with this.
	standin.Must(t, unix.Kill(l.command, unix.SIGSTOP))
	standin.Until(t, "the command stops", func() bool { return status(l.command, "State") == "T" })
	standin.Must(t, unix.Kill(l.command, unix.SIGCONT))
	l.quiet()
	p.Finish()
}

// terminal is an interactive shell.
type terminal struct {
	t     *testing.T
	pty   *os.File
	lines chan string
}

func openTerminal(t *testing.T) terminal {
	shell := standin.Command(t, []string{"PS1=", "TERM=dumb"}, "bash", "--norc", "--noediting", "-i")
	file, err := pty.StartWithSize(shell, &pty.Winsize{Rows: 24, Cols: 80})
	standin.Must(t, err)
	// Closing the terminal hangs up the shell, and the shell its jobs.
	t.Cleanup(func() { _, _, _ = shell.Process.Signal(unix.SIGHUP), file.Close(), shell.Wait() })
	term := terminal{t, file, make(chan string, 1000)}
	go func() {
		for lines := bufio.NewScanner(file); lines.Scan(); {
			term.lines <- lines.Text()
		}
	}()
	term.press("stty -echo; echo $((6*7))\n")
	term.skipTo("42")
	return term
}

func (term terminal) press(keys string) {
	_, err := term.pty.WriteString(keys)
	standin.Must(term.t, err)
}

func (term terminal) enter(args []string, rest string) {
	term.press("'" + strings.Join(args, "' '") + "'" + rest + "\n")
}

func (term terminal) line() string {
	select {
	case line := <-term.lines:
		term.t.Log(line)
		return line
	case <-time.After(standin.Patience):
		term.t.Fatal("the terminal shows nothing more")
		return ""
	}
}

func (term terminal) skipTo(part string) {
	for !strings.Contains(term.line(), part) {
		continue
	}
}

func TestCommandKeepsTheTerminal(t *testing.T) {
	term := openTerminal(t)
	term.enter(run(t, "sh", "-c", `test -t 0 -a -t 1 -a -t 2 && stty size && read -r line </dev/tty && echo "got $line"`), "")
	expect(t, term.line(), "24 80")
	term.press("secret\n")
	expect(t, term.line(), "got secret")
}

func TestKeysAndJobControl(t *testing.T) {
	term := openTerminal(t)
	term.enter(run(t, listenArgs(t)...), "")
	l := await(t, term.line)
	for range 2 {
		term.press("\x03")
		l.getsOnce(unix.SIGINT)
	}
	term.press("\x1c")
	l.getsOnce(unix.SIGQUIT)
	standin.Must(t, pty.Setsize(term.pty, &pty.Winsize{Rows: 30, Cols: 100}))
	l.getsOnce(unix.SIGWINCH)
	standin.Must(t, unix.Kill(l.gpuspan, unix.SIGINT))
	l.getsOnce(unix.SIGINT)

	term.press("\x1a")
	term.skipTo("Stopped")
	l.untilStopped(true)
	// In the background, the command stops again as soon as it reads the terminal.
	term.press("bg; wait %1; echo stop=$(kill -l $?)\n")
	term.skipTo("stop=TTIN")
	term.press("fg; echo status=$?\n")
	term.skipTo("listen")
	l.untilStopped(false)
	term.press("\x04")
	term.skipTo("status=0")
}

func TestInterruptEndsAShellLoop(t *testing.T) {
	term := openTerminal(t)
	term.press("for turn in 1 2; do ")
	term.enter(run(t, "sh", "-c", "echo turn $0; exec sleep 3600"), " $turn; done")
	expect(t, term.line(), "turn 1")
	term.press("\x03")
	term.press("echo status=$?\n")
	term.skipTo("status=130")
}
