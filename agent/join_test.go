package agent

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/gpuspan/gpuspan/internal/standin"
)

// joiner is a gpuspan run with an endpoint of its own.
type joiner struct {
	*standin.Process
	n        *node
	requests atomic.Int64
}

func (n *node) run(flags ...string) *joiner {
	j := &joiner{n: n}
	sink := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { j.requests.Add(1) }))
	n.t.Cleanup(sink.Close)
	args := append([]string{n.program, "run", "--json=run.json", "--record=run.gpuspan"}, flags...)
	env := []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + sink.URL, "GPUSPAN_NO_JOIN=false", "GPUSPAN_JOB=joined", "SLURM_JOB_ID=7", "RANK=2"}
	j.Process = standin.Start(n.t, n.command(me, env, append(args, n.path("workload"))...))
	j.Do("init")
	return j
}

// finish checks that the summary and both files have all kernels.
func (j *joiner) finish(t *testing.T, kernels uint64) {
	t.Helper()
	j.Finish()
	var report struct {
		Devices []struct {
			Count uint64 `json:"kernel_count"`
		}
	}
	file, err := os.ReadFile(j.n.path("run.json"))
	must(t, err)
	must(t, json.Unmarshal(file, &report))
	file, err = os.ReadFile(j.n.path("run.gpuspan"))
	must(t, err)
	equal(t, "kernels reported and recorded", []uint64{report.Devices[0].Count, kernelCount(read(t, file)[0])}, []uint64{kernels, kernels})
	if !strings.Contains(j.Stderr(), "my_kernel") {
		t.Errorf("there is no summary in %q", j.Stderr())
	}
}

func TestRunJoinsTheAgentAndIsExportedOnce(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.start()
	job := n.run()
	job.Do("repeat 100 kernel my_kernel 1000")
	job.Do("sync")
	n.until(100, kernelRuns, "gpuspan_job=joined", "rank=2")
	workload := strings.TrimSpace(job.Do("status Pid"))
	n.until(1, "target_info", "process_pid="+workload)
	equal(t, "rows in top", strings.Count(n.do(me, "top", "--totals"), " pid "+workload), 1)

	// Only the node's agent hears this.
	n.do(me, "pause", "--pid", workload, "--control", n.socket+".control")
	untilTraced(t, false, job.Process)
	n.do(me, "resume", "--control", n.socket+".control")
	untilTraced(t, true, job.Process)
	n.do(me, "pause")
	untilTraced(t, false, job.Process)
	n.until(1, captureState, "capture=paused")
	n.do(me, "resume")
	untilTraced(t, true, job.Process)

	job.Do("kernel my_kernel 1000; sync")
	job.finish(t, 101)
	page := n.scrape()
	equal(t, "kernels at the agent, running processes and requests of the run's own",
		[]float64{page.sum(kernelRuns), page.sum("gpuspan_process_running"), float64(job.requests.Load())}, []float64{101, 0, 0})
	equal(t, "lines from gpuspan", strings.Count(job.Stderr(), "gpuspan: "), 1)
}

func TestAJoinedRunOutlivesItsAgents(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*node){"killed": (*node).kill, "drained": (*node).stop} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newNode(t)
			n.start()
			job := n.run()
			job.Do("kernel my_kernel 1000; sync")
			n.until(1, kernelRuns)
			end(n)
			n.start()
			n.until(1, "gpuspan_process_running")
			job.Do("kernel my_kernel 1000; kernel my_kernel 1000; sync")
			n.until(2, kernelRuns, "kernel=my_kernel")
			must(t, n.agent.Cmd.Process.Signal(syscall.SIGSTOP))
			job.finish(t, 3)
			if !strings.Contains(job.Stderr(), "missed part of this run") {
				t.Errorf("it says %q", job.Stderr())
			}
		})
	}
}

func TestRunExportsWhenNoAgentWould(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		prepare func(*node)
		flags   []string
	}{
		"no agent":   {prepare: func(*node) {}},
		"dead agent": {prepare: func(n *node) { n.start(); n.kill() }},
		"no export":  {prepare: func(n *node) { n.start("--listen=") }},
		"no-join":    {func(n *node) { n.start() }, []string{"--no-join"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := newNode(t)
			c.prepare(n)
			job := n.run(c.flags...)
			job.Do("kernel my_kernel 1000; sync")
			job.finish(t, 1)
			if job.requests.Load() == 0 || strings.Contains(job.Stderr(), "gpuspan: ") {
				t.Errorf("it makes %d requests, and says %q", job.requests.Load(), job.Stderr())
			}
		})
	}
}

func TestRunObeysThePauseOfADeadAgent(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.start()
	n.kill()
	n.do(me, "pause")
	job := n.run()
	equal(t, "CUPTI in the process", job.Do("mapped cupti"), "")
	if job.Finish(); !strings.Contains(job.Stderr(), "paused") {
		t.Errorf("it says %q", job.Stderr())
	}
}

func TestARunInsideARunIsExportedByTheOuterOne(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	job := n.run(n.program, "run", "--json=inner.json")
	job.Do("kernel my_kernel 1000; sync")
	job.finish(t, 1)
	inner, err := os.ReadFile(n.path("inner.json"))
	if must(t, err); !strings.Contains(string(inner), "my_kernel") || strings.Count(job.Stderr(), "exports this run") != 1 {
		t.Errorf("the inner run reports %s, and the two say %q", inner, job.Stderr())
	}
}
