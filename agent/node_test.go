package agent

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/gpuspan/gpuspan/buildx"
	"github.com/gpuspan/gpuspan/cupti"
	"github.com/gpuspan/gpuspan/internal/standin"
)

// node is a folder that every user can read, with the command, a socket of its own and at times an agent.
type node struct {
	t                    testing.TB
	dir, socket, program string
	// env keeps every command to this node's sockets.
	env   []string
	agent *standin.Process
	url   string
}

func newNode(t testing.TB) *node {
	t.Helper()
	dir, err := os.MkdirTemp("", "node") //nolint:usetesting // Other users must reach it, and a socket's path is short.
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	must(t, os.Chmod(dir, 0o755))
	n := &node{t: t, dir: dir, socket: filepath.Join(dir, "run", "agent.sock")}
	n.program = n.publish(standin.Gpuspan(t))
	shims, err := buildx.Install(t.Context(), standin.Shims(t), n.path("shims"))
	must(t, err)
	n.env = []string{
		"GPUSPAN_SOCKET=" + n.socket, "GPUSPAN_CONTROL=@test/" + rand.Text(), "GPUSPAN_SHIMS=" + shims, "GPUSPAN_LOG_FORMAT=json",
		"GPUSPAN_CUPTI=" + n.publish(standin.CUPTI(t, standin.CUPTI132)), "LD_LIBRARY_PATH=" + dir,
	}
	n.publish(standin.Driver(t))
	n.publish(standin.Workload(t))
	return n
}

func (n *node) path(name string) string { return filepath.Join(n.dir, name) }

func (n *node) publish(file string) string {
	must(n.t, os.Link(file, n.path(filepath.Base(file))))
	return n.path(filepath.Base(file))
}

// command prepares a program to run as a user.
func (n *node) command(uid int, env []string, args ...string) *exec.Cmd {
	if uid != os.Geteuid() {
		if _, err := exec.LookPath("setpriv"); err != nil || os.Geteuid() != 0 {
			n.t.Skip("being several users needs root and setpriv")
		}
		args = append([]string{"setpriv", fmt.Sprint("--reuid=", uid), fmt.Sprint("--regid=", uid), "--clear-groups"}, args...)
	}
	cmd := standin.Command(n.t, slices.Concat(n.env, env), args...)
	cmd.Dir = n.dir
	return cmd
}

var me = os.Geteuid()

func (n *node) start(args ...string) {
	n.await(n.command(me, nil, slices.Concat([]string{n.program}, agentArgs, args)...))
}

var agentArgs = []string{"agent", "--listen=127.0.0.1:0"}

func (n *node) await(agent *exec.Cmd) {
	n.t.Helper()
	started := standin.Start(n.t, agent)
	n.agent = started
	n.t.Cleanup(func() {
		// GOFLAGS=-race builds the command with the detector too.
		if strings.Contains(started.Stderr(), "DATA RACE") {
			n.t.Error("the agent has a data race")
		}
	})
	standin.Until(n.t, "the agent listens", func() bool { return len(n.logged("listening")) > 0 })
	n.url = fmt.Sprint("http://", n.logged("listening")[0]["http"])
}

func (n *node) kill() {
	n.agent.Kill()
	n.agent.Wait()
}

func (n *node) stop() {
	must(n.t, n.agent.Cmd.Process.Signal(syscall.SIGTERM))
	n.agent.Finish()
}

func (n *node) logged(message string) (entries []map[string]any) {
	for line := range strings.Lines(n.agent.Stderr()) {
		var entry map[string]any
		if json.Unmarshal([]byte(line), &entry) == nil && entry["msg"] == message {
			entries = append(entries, entry)
		}
	}
	return entries
}

// try runs a subcommand, and returns whether it succeeded and all that it wrote.
func (n *node) try(uid int, args ...string) (ok bool, output string) {
	written, err := n.command(uid, nil, append([]string{n.program}, args...)...).CombinedOutput()
	return err == nil, string(written)
}

func (n *node) do(uid int, args ...string) string {
	n.t.Helper()
	ok, output := n.try(uid, args...)
	if !ok {
		n.t.Fatalf("%q fails: %s", args, output)
	}
	return output
}

func (n *node) injected(env ...string) []string {
	return cupti.Injection{Front: buildx.Front(n.path("shims/current")), Socket: n.socket}.Environment(env)
}

// workload starts a process, and then CUDA in it.
func (n *node) workload(uid int, env ...string) *standin.Process {
	p := standin.Start(n.t, n.command(uid, n.injected(env...), n.path("workload")))
	p.Do("init")
	return p
}

func get(t testing.TB, url string) (status int, body string) {
	t.Helper()
	response, err := http.Get(url)
	must(t, err)
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	must(t, err)
	return response.StatusCode, string(text)
}

// scrape is the text of /metrics.
type scrape string

func (n *node) scrape() scrape {
	_, body := get(n.t, n.url+"/metrics")
	return scrape(body)
}

// lines returns the samples of a metric that have all the labels, which are written as name=value.
func (s scrape) lines(metric string, labels ...string) (lines []string) {
	for line := range strings.Lines(string(s)) {
		lacks := func(label string) bool {
			name, value, _ := strings.Cut(label, "=")
			return !strings.Contains(strings.Replace(line, "{", ",", 1), fmt.Sprintf(",%s=%q", name, value))
		}
		if strings.HasPrefix(line, metric) && !slices.ContainsFunc(labels, lacks) {
			lines = append(lines, strings.TrimSpace(line))
		}
	}
	return lines
}

func (s scrape) sum(metric string, labels ...string) (sum float64) {
	for _, line := range s.lines(metric+"{", labels...) {
		value, _ := strconv.ParseFloat(line[strings.LastIndexByte(line, ' ')+1:], 64)
		sum += value
	}
	return sum
}

// until waits for the sum of some series.
func (n *node) until(want float64, metric string, labels ...string) {
	n.t.Helper()
	var last scrape
	reached := false
	defer func() {
		if !reached {
			n.t.Logf("%s\n%s", strings.Join(last.lines(metric), "\n"), strings.Join(last.lines("target_info"), "\n"))
		}
	}()
	standin.Until(n.t, fmt.Sprint(metric, labels, " is ", want), func() bool {
		last = n.scrape()
		return last.sum(metric, labels...) == want
	})
	reached = true
}

const kernelRuns = "gpuspan_kernel_runs_total"

// untilTraced waits until CUPTI is on, or off, in each process.
func untilTraced(t testing.TB, traced bool, processes ...*standin.Process) {
	t.Helper()
	for _, p := range processes {
		standin.Until(t, fmt.Sprint("tracing is ", traced), func() bool { return (p.Do("traced kernels") == "1") == traced })
	}
}

func pid(p *standin.Process) string { return strconv.Itoa(p.Cmd.Process.Pid) }
