package agent

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gpuspan/gpuspan/buckets"
	"github.com/gpuspan/gpuspan/internal/control"
	"github.com/gpuspan/gpuspan/internal/fakejob"
	"github.com/gpuspan/gpuspan/internal/history"
)

func at(d time.Duration) int64 { return fakejob.Start.Add(d).UnixNano() }

func TestACaptureIsTheWindowAskedFor(t *testing.T) {
	a := start(t, Config{})
	for rank := range 2 {
		job := fakejob.New(rank)
		job.Steps(500, 0)
		must(t, a.Consume(job))
	}
	want := control.Capture{From: at(3 * time.Second), To: at(5 * time.Second), PIDs: []int{101}}
	parts, err := control.Fetch(t.Context(), a.config.Control, want)
	must(t, err)
	equal(t, "from and processes", []int64{parts[0].From, int64(parts[0].Processes)}, []int64{want.From, 1})
	s := aggregate(t, parts[0])[0]
	equal(t, "the rank", *s.Process.Rank, 1)
	equal(t, "kernels", kernelCount(s), 300)
	equal(t, "compute time", s.Devices[0].Times.State[buckets.Compute], int64(1400*time.Millisecond))
	equal(t, "work with a launch", s.Devices[0].Delay.Count, 400)
}

func TestACaptureSaysWhereTheHistoryBegins(t *testing.T) {
	a := start(t, Config{History: history.MinBudget})
	must(t, a.Consume(manyKernels(100_000)))
	parts, err := control.Fetch(t.Context(), a.config.Control, control.Capture{From: at(0), To: at(time.Hour)})
	must(t, err)
	d := aggregate(t, parts[0])[0].Devices[0]
	if parts[0].From < at(time.Second) || d.First != parts[0].From || d.Active.State[buckets.Idle] != 0 {
		t.Errorf("it is said to begin at %d, begins at %d, and has %+v", parts[0].From, d.First, d.Active)
	}
}

func TestAllAgentsOfAGroupAreFound(t *testing.T) {
	first := start(t, Config{})
	address := first.config.Control
	second, err := New(Config{Socket: first.config.Socket + "2", Control: address})
	must(t, err)
	workload(t, second.config.Socket, "RANK=0")
	workload(t, first.config.Socket, "RANK=1")
	var processes []control.Process
	for len(processes) < 2 {
		processes, err = control.Processes(t.Context(), address)
		must(t, err)
	}
	equal(t, "ranks", []int{*processes[0].Process.Rank, *processes[1].Process.Rank}, []int{0, 1})
	shutDown(t, first)
	shutDown(t, second)
	if _, err := control.Processes(t.Context(), address); !errors.Is(err, control.ErrNoAgent) {
		t.Errorf("with no agent left, got %v", err)
	}
}

// saved runs a job, and returns the names and the contents of the files in the folder.
func saved(t *testing.T, config Config, job *fakejob.Job) (names []string, devices []buckets.Device) {
	t.Helper()
	a := start(t, config)
	must(t, a.Consume(job))
	shutDown(t, a)
	entries, err := os.ReadDir(config.CaptureDir)
	must(t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
		if savedName.MatchString(entry.Name()) {
			file, err := os.ReadFile(filepath.Join(config.CaptureDir, entry.Name()))
			must(t, err)
			devices = append(devices, read(t, file)[0].Devices[0])
		}
	}
	return names, devices
}

func TestAStallIsSavedWithWhatCameBefore(t *testing.T) {
	job := fakejob.New(2)
	job.Process.Host = "../node 1"
	job.Steps(1000, 0)
	job.Stall(fakejob.AllReduce, 30*time.Second)
	job.Wait(time.Minute)
	names, devices := saved(t, Config{CaptureDir: filepath.Join(t.TempDir(), "new")}, job)
	equal(t, "files", names, []string{"20260501T120020.001Z-stall-rank2-.._node_1-pid102-process2.gpuspan"})
	equal(t, "stalls", devices[0].StallCount, 1)
	equal(t, "compute time before it", devices[0].Times.State[buckets.Compute], int64(3500*time.Millisecond))
}

func TestOnlyVerySlowStepsAreSavedAndNotTooOften(t *testing.T) {
	job := fakejob.New(0)
	for _, delay := range []int{25, 100, 110, 900} {
		job.Steps(400, 0)
		job.Steps(1, time.Duration(delay)*time.Millisecond)
	}
	job.Steps(10, 0)
	_, devices := saved(t, Config{CaptureDir: t.TempDir()}, job)
	var longest []time.Duration
	for _, d := range devices {
		longest = append(longest, time.Duration(d.Steps.Durations.Max))
	}
	equal(t, "the slow step of each file", longest, []time.Duration{120 * time.Millisecond, 920 * time.Millisecond})
}

func TestCapturesStayWithinTheLimitAndSpareOtherFiles(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "0-mine.gpuspan"), make([]byte, 1<<20), 0o600))
	stall := func(rank int, limit uint64) []string {
		job := fakejob.New(rank)
		job.Steps(300+rank, 0)
		job.Stall(fakejob.AllReduce, 30*time.Second)
		names, _ := saved(t, Config{CaptureDir: dir, CaptureLimit: limit}, job)
		return names
	}
	one, err := os.Stat(filepath.Join(dir, stall(0, 0)[1]))
	must(t, err)
	var names []string
	for rank := 1; rank < 5; rank++ {
		names = stall(rank, uint64(one.Size()*5/2))
	}
	if len(names) != 3 || names[0] != "0-mine.gpuspan" || !strings.Contains(names[1], "rank3") || !strings.Contains(names[2], "rank4") {
		t.Errorf("the folder has %q", names)
	}
	equal(t, "the folder after a capture that can never fit", stall(5, 10), names)
}
