package agent

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/gpuspan/gpuspan/activity"
	"github.com/gpuspan/gpuspan/buckets"
	"github.com/gpuspan/gpuspan/buildx"
	"github.com/gpuspan/gpuspan/cupti"
	"github.com/gpuspan/gpuspan/internal/control"
	"github.com/gpuspan/gpuspan/internal/fakejob"
	"github.com/gpuspan/gpuspan/internal/input"
	"github.com/gpuspan/gpuspan/internal/recording"
	"github.com/gpuspan/gpuspan/internal/standin"
)

func TestMain(m *testing.M) {
	_ = os.Setenv("OTEL_SDK_DISABLED", "true")
	standin.Main(m)
}

var must = standin.Must

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// start returns an agent on sockets of the test's own.
func start(t *testing.T, config Config) *Agent {
	t.Helper()
	config.Socket, config.Control = "@test/"+rand.Text(), "@test/"+rand.Text()
	a, err := New(config)
	must(t, err)
	t.Cleanup(func() { _, _ = a.Shutdown(context.Background()) })
	return a
}

func shutDown(t *testing.T, a *Agent) Result {
	t.Helper()
	result, err := a.Shutdown(t.Context())
	must(t, err)
	return result
}

// workload starts a process with the real shim and a stand-in for CUDA.
func workload(t *testing.T, socket string, env ...string) *standin.Process {
	t.Helper()
	env = cupti.Injection{Front: buildx.Front(standin.Shims(t)), Socket: socket}.Environment(env)
	p := standin.Start(t, standin.Command(t, env, standin.Workload(t)))
	p.Do("load %s; init", standin.CUPTI(t, standin.CUPTI132))
	return p
}

func kernelCount(s *buckets.Snapshot) (count uint64) {
	for _, d := range s.Devices {
		for _, k := range d.Kernels {
			count += k.Count
		}
	}
	return count
}

func aggregate(t *testing.T, source activity.Source) []*buckets.Snapshot {
	t.Helper()
	snapshots, err := input.Aggregate(source, nil)
	must(t, err)
	return snapshots
}

func read(t *testing.T, file []byte) []*buckets.Snapshot {
	t.Helper()
	reader, err := recording.NewReader(bytes.NewReader(file))
	must(t, err)
	return aggregate(t, reader)
}

// disk is a file whose writes wait while it is locked.
type disk struct {
	sync.Mutex
	bytes.Buffer
}

func (d *disk) Write(p []byte) (int, error) {
	d.Lock()
	defer d.Unlock()
	return d.Buffer.Write(p)
}

func (d *disk) contents() []byte {
	d.Lock()
	defer d.Unlock()
	return bytes.Clone(d.Bytes())
}

func TestRanksAreProfiledAndRecorded(t *testing.T) {
	var file disk
	a := start(t, Config{Record: &file})
	second, first := workload(t, a.config.Socket, "RANK=1"), workload(t, a.config.Socket, "RANK=0")
	second.Do("repeat 2000 kernel b 1000")
	first.Do("repeat 1000 kernel a 1000")
	second.Do("sync")
	first.Do("sync")
	second.Finish()
	first.Finish()
	result := shutDown(t, a)
	must(t, result.RecordError)
	equal(t, "kernels by rank", []uint64{kernelCount(result.Snapshots[0]), kernelCount(result.Snapshots[1])}, []uint64{1000, 2000})
	recorded := read(t, file.contents())
	equal(t, "recorded processes", len(recorded), 2)
	for _, s := range recorded {
		equal(t, "the recording's aggregates", s, result.Snapshots[*s.Process.Rank])
	}
}

func TestTheRecordingIsReadableWhileTheJobRuns(t *testing.T) {
	var file disk
	a := start(t, Config{Record: &file})
	workload(t, a.config.Socket).Do("kernel a 1000; sync")
	standin.Until(t, "the kernel is on disk", func() bool {
		reader, err := recording.NewReader(bytes.NewReader(file.contents()))
		if err != nil {
			return false
		}
		snapshots, _ := input.Aggregate(reader, nil)
		return len(snapshots) == 1 && kernelCount(snapshots[0]) == 1
	})
	equal(t, "the kernels of a process that outlives the agent", kernelCount(shutDown(t, a).Snapshots[0]), 1)
}

func TestShutdownTakesUpWaitingConnections(t *testing.T) {
	a, err := New(Config{Control: NoControl})
	must(t, err)
	socket := "@test/" + rand.Text()
	a.listener, err = control.Listen("unixpacket", socket)
	must(t, err)
	for range 3 {
		p := workload(t, socket)
		p.Do("kernel a 1000; sync")
		p.Finish()
	}
	silent, err := net.Dial("unixpacket", socket)
	must(t, err)
	defer silent.Close()
	must(t, a.listener.SetDeadline(time.Unix(0, 1)))
	a.readers.Go(a.accept)
	result := shutDown(t, a)
	equal(t, "processes", len(result.Snapshots), 3)
	for _, s := range result.Snapshots {
		equal(t, "kernels", kernelCount(s), 1)
	}
	if len(result.Declined) != 1 || !strings.Contains(result.Declined[0].Reason, "EOF") {
		t.Errorf("the silent connection gives %v, and should have been cut off", result.Declined)
	}
}

func TestAProcessThatCannotBeTracedIsReported(t *testing.T) {
	a := start(t, Config{})
	env := cupti.Injection{Front: buildx.Front(standin.Shims(t)), Socket: a.config.Socket}.Environment([]string{"GPUSPAN_CUPTI=/absent.so"})
	p := standin.Start(t, standin.Command(t, env, standin.Workload(t)))
	p.Do("init")
	p.Finish()
	if declined := shutDown(t, a).Declined; len(declined) != 1 || declined[0].PID != p.Cmd.Process.Pid || declined[0].Reason == "" {
		t.Errorf("got %v", declined)
	}
}

// as runs f as another user.
func as(t *testing.T, uid int, f func()) {
	if os.Geteuid() != 0 {
		t.Skip("only root can be several users")
	}
	must(t, syscall.Seteuid(uid))
	defer func() { must(t, syscall.Seteuid(0)) }()
	f()
}

func TestOnlyTheOwnersProcessesAreAcceptedByDefault(t *testing.T) {
	for _, anyUser := range []bool{false, true} {
		var a *Agent
		as(t, 4242, func() { a = start(t, Config{AnyUser: anyUser}) })
		workload(t, a.config.Socket).Finish()
		result := shutDown(t, a)
		equal(t, fmt.Sprint("accepted and declined, with AnyUser ", anyUser),
			[]bool{len(result.Snapshots) == 1, len(result.Declined) == 1}, []bool{anyUser, !anyUser})
	}
}

func TestCallersSeeOnlyTheirOwnProcesses(t *testing.T) {
	a := start(t, Config{})
	for _, uid := range []int{0, 4242} {
		job := fakejob.New(uid)
		job.Steps(20, 0)
		p := a.open(job.Process, origin{uid: uid})
		for b := new(activity.Batch); job.Next(b) == nil && !b.Ended; {
			a.add(p, b)
		}
	}
	for uid, want := range map[int]int{0: 2, 4242: 1, 4343: 0} {
		as(t, uid, func() {
			processes, err := control.Processes(t.Context(), a.config.Control)
			must(t, err)
			parts, err := control.Fetch(t.Context(), a.config.Control, control.Capture{To: fakejob.Start.UnixNano() + 2e8})
			must(t, err)
			equal(t, fmt.Sprint("processes shown to and captured by user ", uid),
				[]int{len(processes), len(aggregate(t, parts[0]))}, []int{want, want})
		})
	}
}

func TestALongLivedAgentKeepsNoEndedProcess(t *testing.T) {
	a, err := New(Config{LongLived: true, Control: NoControl})
	must(t, err)
	job := fakejob.New(0)
	job.Steps(5, 0)
	must(t, a.Consume(job))
	equal(t, "processes", len(a.processes), 0)
	equal(t, "snapshots", len(shutDown(t, a).Snapshots), 0)
}

func manyKernels(n int) *fakejob.Job {
	job := fakejob.New(0)
	for range n {
		job.Kernel(fakejob.GEMM, 20*time.Microsecond)
	}
	job.Kernel("last", time.Second)
	return job
}

func TestAStuckDiskHoldsUpNoRingAndLeavesAGap(t *testing.T) {
	const kernels = 600_000
	var file disk
	file.Lock()
	a := start(t, Config{Record: &file})
	must(t, a.read(manyKernels(kernels), origin{}))
	file.Unlock()
	result := shutDown(t, a)
	equal(t, "kernels profiled", kernelCount(result.Snapshots[0]), kernels+1)
	if result.RecordError == nil || !strings.Contains(result.RecordError.Error(), "too slow") {
		t.Errorf("got %v", result.RecordError)
	}
	recorded := read(t, file.contents())[0]
	equal(t, "records kept and lost", kernelCount(recorded)+recorded.Calls[activity.Launch].Count+recorded.Lost[activity.RingFull], 2*(kernels+1))
	equal(t, "idle time", recorded.Devices[0].Times.State[buckets.Idle], 0)
	equal(t, "all time", recorded.Devices[0].Times.Wall(), result.Snapshots[0].Devices[0].Times.Wall())
}

func TestASourceThatCanWaitLosesNothing(t *testing.T) {
	const kernels = 600_000
	var file disk
	file.Lock()
	a := start(t, Config{Record: &file})
	go func() {
		defer file.Unlock()
		for full := false; !full; time.Sleep(time.Millisecond) {
			a.recorder.mu.Lock()
			full = a.recorder.backlog >= backlogLimit/2
			a.recorder.mu.Unlock()
		}
	}()
	must(t, a.Consume(manyKernels(kernels)))
	must(t, shutDown(t, a).RecordError)
	equal(t, "kernels recorded", kernelCount(read(t, file.contents())[0]), kernels+1)
}

func TestABrokenDiskStopsOnlyTheRecording(t *testing.T) {
	reader, writer := io.Pipe()
	must(t, reader.CloseWithError(syscall.ENOSPC))
	a := start(t, Config{Record: writer})
	must(t, a.Consume(manyKernels(10)))
	result := shutDown(t, a)
	if !errors.Is(result.RecordError, syscall.ENOSPC) || kernelCount(result.Snapshots[0]) != 11 {
		t.Errorf("got %+v", result)
	}
}

func TestASocketFileIsReplacedOnlyWhenAbandoned(t *testing.T) {
	config := Config{Socket: filepath.Join(t.TempDir(), "s"), Control: NoControl}
	must(t, os.WriteFile(config.Socket, nil, 0o600))
	if _, err := New(config); err == nil {
		t.Fatal("a plain file was replaced")
	}
	must(t, os.Remove(config.Socket))
	crashed, err := control.Listen("unixpacket", config.Socket)
	must(t, err)
	crashed.SetUnlinkOnClose(false)
	must(t, crashed.Close())
	a, err := New(config)
	must(t, err)
	if _, err := New(config); err == nil || !strings.Contains(err.Error(), "another agent") {
		t.Errorf("a second agent gets %v", err)
	}
	equal(t, "connections that the first one saw", len(shutDown(t, a).Declined), 0)
	if _, err := os.Stat(config.Socket); err == nil {
		t.Error("the socket is left behind")
	}
}
