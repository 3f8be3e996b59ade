package agent

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gpuspan/gpuspan/internal/standin"
)

const captureState = "gpuspan_capture_state"

func TestAPauseCoversAProcessAJobOrTheNode(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.start()
	pyTorchJob := []string{"KUBERNETES_SERVICE_HOST=k8s", "PET_RDZV_ENDPOINT=train-worker-0:23456"}
	first, second, other := n.workload(me, pyTorchJob...), n.workload(me, pyTorchJob...), n.workload(me, "SLURM_JOB_ID=7")
	n.until(3, captureState, "capture=tracing")

	n.do(me, "pause", "--pid", pid(first))
	untilTraced(t, false, first)
	n.until(1, captureState, "capture=paused")
	n.do(me, "pause", "--job", "train")
	untilTraced(t, false, first, second)
	untilTraced(t, true, other)
	if ok, output := n.try(me, "resume", "--pid", pid(first)); ok || !strings.Contains(output, `still paused by the rule "job train"`) {
		t.Errorf("resuming a process of a paused job says %q", output)
	}

	n.do(me, "pause")
	untilTraced(t, false, other)
	n.until(1, "gpuspan_agent_paused")
	n.until(3, "gpuspan_agent_processes", "capture=paused")
	other.Do("repeat 5 kernel unseen 1000")
	other.Do("sync")
	equal(t, "what resume says", n.do(me, "resume"), "resumed; running processes that this covers: 3\n")
	untilTraced(t, true, first, second, other)
	other.Do("kernel seen 1000; sync")
	n.until(1, kernelRuns, "kernel=seen")
	equal(t, "kernels", n.scrape().sum(kernelRuns), 1)

	if ok, output := n.try(me, "pause", "--pid", pid(n.agent)); ok || !strings.Contains(output, "no traced process") {
		t.Errorf("pausing what is not traced says %q", output)
	}
}

func TestTheSwitchWorksWithTheAgentDeadAndOutlastsIt(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.start()
	byOrder, byPID, byJob := n.workload(me), n.workload(me), n.workload(me, "SLURM_JOB_ID=7")
	n.until(3, captureState)
	n.do(me, "pause", "--pid", pid(byOrder))
	untilTraced(t, false, byOrder)
	n.kill()

	byPID.Do("kernel backlog 1000; sync")
	n.do(me, "pause", "--pid", pid(byPID))
	n.do(me, "pause", "--job", "7")
	untilTraced(t, false, byPID, byJob)
	equal(t, "CUPTI in a new process of the job", n.workload(me, "SLURM_JOB_ID=7").Do("mapped cupti"), "")
	n.do(me, "resume", "--pid", pid(byOrder))
	untilTraced(t, true, byOrder)

	n.start()
	n.until(2, captureState, "capture=paused")
	n.until(1, kernelRuns, "kernel=backlog")
	untilTraced(t, false, byPID, byJob)
	byPID.Finish()
	standin.Until(t, "the rule of an ended process is gone", func() bool {
		file, _ := os.ReadFile(n.path("run/paused"))
		return !strings.Contains(string(file), "process ")
	})
	n.stop()

	n.do(me, "pause")
	untilTraced(t, false, byOrder)
	equal(t, "CUPTI in any new process", n.workload(me).Do("mapped cupti"), "")
	n.do(me, "resume")
	untilTraced(t, true, byOrder, byJob)
}

func TestUsersPauseOnlyTheirOwnProcesses(t *testing.T) {
	t.Parallel()
	const alice, bob = 4242, 4343
	n := newNode(t)
	n.start()
	hers, his := n.workload(alice, "GPUSPAN_JOB=same"), n.workload(bob, "GPUSPAN_JOB=same")
	n.until(2, captureState)
	if ok, _ := n.try(alice, "pause", "--pid", pid(his)); ok {
		t.Error("one user paused another's process")
	}
	n.do(alice, "pause")
	n.do(alice, "pause", "--job", "same")
	n.do(bob, "resume")
	n.stop()
	if ok, output := n.try(alice, "pause"); ok || !strings.Contains(output, "only its owner or root") {
		t.Errorf("with no agent, a user's pause says %q", output)
	}
	n.start()
	n.until(1, captureState, "capture=paused")
	n.until(1, captureState, "capture=tracing")
	untilTraced(t, false, hers)
	untilTraced(t, true, his)

	n.do(me, "pause")
	if ok, output := n.try(alice, "resume"); ok || !strings.Contains(output, "still paused") {
		t.Errorf("resuming under root's pause says %q", output)
	}
	n.do(me, "resume")
	untilTraced(t, true, hers, his)
}

// project changes a file as the kubelet does a ConfigMap's.
func project(t *testing.T, path, text string) {
	t.Helper()
	dir, version := filepath.Dir(path), t.TempDir()
	must(t, os.WriteFile(filepath.Join(version, filepath.Base(path)), []byte(text), 0o644))
	must(t, os.Symlink(version, filepath.Join(dir, "..next")))
	must(t, os.Rename(filepath.Join(dir, "..next"), filepath.Join(dir, "..data")))
	_ = os.Symlink(filepath.Join("..data", filepath.Base(path)), path)
}

func TestTheWatchedFileReachesShimsThatCannotSeeIt(t *testing.T) {
	t.Parallel()
	n, watched := newNode(t), filepath.Join(t.TempDir(), "pause")
	n.start("--pause-file", watched)
	marked, byHand := n.workload(me, "TEAM=vision"), n.workload(me, "GPUSPAN_JOB=j")
	n.until(2, captureState)
	n.do(me, "pause", "--job", "j")
	project(t, watched, "\uFEFF# the vision team\r\n TEAM=vision \r\ntrue\r\n")
	untilTraced(t, false, marked, byHand)
	standin.Until(t, "the line that is no rule is logged", func() bool { return strings.Contains(n.agent.Stderr(), `\"true\" is no rule`) })

	project(t, watched, "all")
	n.until(1, "gpuspan_agent_paused")
	if ok, output := n.try(me, "resume", "--pid", pid(marked)); ok || !strings.Contains(output, "--pause-file") {
		t.Errorf("resuming against the file says %q", output)
	}
	newcomer := n.workload(me)
	equal(t, "CUPTI in a new process", newcomer.Do("mapped cupti"), "")
	n.until(1, "gpuspan_agent_declined_process", "reason=paused", "pid="+pid(newcomer))
	newcomer.Finish()
	n.until(0, "gpuspan_agent_declined_process")

	project(t, watched, "")
	untilTraced(t, true, marked)
	untilTraced(t, false, byHand)
	equal(t, "warnings", len(n.logged("a pause file is not fully in force")), 1)
}
