package launch

import (
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
)

// A witness tells a signal that was sent to this process alone from one that the whole job got, by way of the terminal,
// the process group or the cgroup. Nothing in the signal itself says which.
//
// It is an idle child, in this process's group, that blocks every signal, so that the kernel lists those it got. It is
// cat, and not this program, so that "pkill gpuspan" does not reach it. The nil witness has seen nothing.
type witness struct {
	cmd *exec.Cmd
	// input ends the witness when it is closed, as it is when this process dies.
	input io.Closer
}

func newWitness() *witness {
	cmd := exec.Command("/bin/cat")
	if path, err := exec.LookPath("cat"); err == nil {
		cmd.Path = path
	}
	cmd.Args, cmd.Env, cmd.Dir = []string{"cat"}, []string{}, "/"
	input, err := cmd.StdinPipe()
	if err == nil {
		withMask(relayed, func() { err = cmd.Start() })
	}
	if err != nil {
		return nil
	}
	return &witness{cmd, input}
}

// seen returns the signals that the witness has got since it started.
func (w *witness) seen() signalSet {
	if w == nil {
		return 0
	}
	return statusSignals(strconv.Itoa(w.cmd.Process.Pid), "ShdPnd")
}

func (w *witness) dismiss() {
	if w != nil {
		_ = w.cmd.Process.Kill()
		_ = w.cmd.Wait()
	}
}

// statusSignals returns one of the signal sets in a process's status file, or the empty set.
func statusSignals(process, field string) signalSet {
	status, _ := os.ReadFile("/proc/" + process + "/status")
	_, rest, _ := strings.Cut(string(status), "\n"+field+":\t")
	digits, _, _ := strings.Cut(rest, "\n")
	set, _ := strconv.ParseUint(digits, 16, 64)
	return signalSet(set)
}
