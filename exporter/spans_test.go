package exporter_test

import (
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"

	"github.com/gpuspan/gpuspan/activity"
	"github.com/gpuspan/gpuspan/internal/fakejob"
)

func has(t *testing.T, n *node, want map[string]any) {
	t.Helper()
	for key, value := range want {
		if d, ok := value.(time.Duration); ok {
			value = int64(d)
		} else if i, ok := value.(int); ok {
			value = int64(i)
		}
		equal(t, n.Name+": "+key, n.attributes["gpuspan."+key], value)
	}
}

func TestHalfASecondHasAWindowAndAStep(t *testing.T) {
	job := fakejob.New(0)
	job.Steps(25, 0)
	r := export(t, job)
	equal(t, "traces", len(r.traces), 2)

	window := r.trees("GPU window")[0]
	equal(t, "the window's length", window.length(), int64(498*ms))
	has(t, window, map[string]any{
		"gpu": fakejob.GPU, "compute_ns": 350 * ms, "communication_ns": 75 * ms, "memory_ns": 25 * ms,
		"idle.host_busy_ns": 48 * ms, "class.gemm_ns": 250 * ms, "copy.host_to_device.bytes": 25_000_000,
		"launch_delay.p50_ns": 4000, "collectives.started": 25,
	})
	has(t, window.child(t, "heaviest kernels").children[1], map[string]any{
		"kernel.symbol": fakejob.Norm, "kernel.count": 25, "kernel.total_ns": 100 * ms, "estimated": false,
	})

	step := r.trees("GPU step")[0]
	has(t, step, map[string]any{"step.number": 24, "compute_ns": 14 * ms, "class.gemm_ns": 10 * ms})
	timeline := step.child(t, "timeline")
	equal(t, "the step's timeline", timeline.names(),
		[]string{"memory: host_to_device", "compute: gemm", "compute: normalization", "communication: all_reduce", "idle: host_busy"})
	for i, want := range []int64{1, 10, 4, 3, 2} {
		equal(t, timeline.children[i].Name, timeline.children[i].length(), want*int64(ms))
	}
	equal(t, "the step's ranges", step.child(t, "ranges").names(), []string{"step 24"})
	has(t, step.child(t, "ranges", "step 24"), map[string]any{"range.gpu_ns": 18 * ms, "range.operations": 4})
	has(t, step.child(t, "ranges", "step 24", "forward"), map[string]any{"range.gpu_ns": 14 * ms})
}

func TestASlowStepShowsWhereItsTimeWent(t *testing.T) {
	job := fakejob.New(0)
	job.Steps(99, 0)
	job.Steps(1, 180*ms)
	job.Steps(100, 0)
	slow := export(t, job).trees("slow GPU step")
	equal(t, "slow steps", len(slow), 1)
	has(t, slow[0], map[string]any{
		"step.number": 100, "step.usual_ns": fakejob.StepTime, "extra.idle.host_busy_ns": 180 * ms, "extra.compute_ns": nil,
		"summary": "Step 100 took 200 ms, where 20.0 ms is usual, with 180 ms more of idle: host_busy.",
	})
	equal(t, "its wait", slow[0].child(t, "timeline", "idle: host_busy").length(), int64(182*ms))
}

func TestAWindowThatBeginsInAGapShowsTheGap(t *testing.T) {
	job := fakejob.New(0)
	job.Kernel(fakejob.GEMM, 10*ms)
	job.Wait(20 * time.Second)
	job.Kernel(fakejob.GEMM, 100*ms)
	windows := export(t, job).trees("GPU window")
	equal(t, "windows, of which none is empty", len(windows), 2)
	has(t, windows[1], map[string]any{"idle_ns": 900 * ms, "compute_ns": 100 * ms})
}

func TestAStallIsAnErrorAsSoonAsItIsDetected(t *testing.T) {
	job := fakejob.New(0)
	job.Steps(100, 0)
	job.Kernel(fakejob.Norm, ms)
	job.Stall(fakejob.AllReduce, 30*time.Second)
	detected := job.Now()
	job.Wait(40 * time.Second)
	job.Kernel(fakejob.GEMM, ms)
	job.Wait(40 * time.Second)
	r := export(t, job)
	checkSeries(t, r)

	stalls := r.trees("GPU stall")
	equal(t, "stalls", len(stalls), 1)
	stall := stalls[0]
	equal(t, "its status", stall.Status.Code, tracepb.Status_STATUS_CODE_ERROR)
	has(t, stall, map[string]any{"stall.ongoing": true, "collectives.started": 101, "collectives.finished": 100})
	if !strings.Contains(stall.Status.Message, "AllReduce") || !strings.Contains(fmt.Sprint(stall.attributes["gpuspan.stall.last_finished"]), "layer_norm") {
		t.Errorf("it says %q and %v", stall.Status.Message, stall.attributes)
	}
	if late := int64(stall.EndTimeUnixNano) - detected; late > int64(time.Second) {
		t.Errorf("it was sent %d ns after it was detected", late)
	}
	stall.child(t, "before the stall", "timeline", "compute: gemm")
	cleared := r.trees("GPU stall cleared")[0]
	equal(t, "its whole length", cleared.length(), int64(70*time.Second))
	equal(t, "the parent of that", cleared.ParentSpanId, stall.SpanId)

	near(t, "the count", r.total("gpuspan.stalls{}"), 1)
	var gauge []point
	for name, points := range r.series() {
		if strings.HasPrefix(name, "gpuspan.stall.duration{") {
			gauge = points
		}
	}
	if len(gauge) < 3 || gauge[1].value < 30 || gauge[1].value > 31 || gauge[len(gauge)-1].value != 0 {
		t.Errorf("the gauge is %v, and must rise at once and return to zero", gauge)
	}
}

func TestTracesStayShort(t *testing.T) {
	job := fakejob.New(0)
	for i := range 3000 {
		job.Range("operator", 0, func() { job.Kernel(fmt.Sprintf("kernel_%c", 'a'+i%26), 100*time.Microsecond) })
		if i%60 == 0 {
			job.Wait(10 * ms)
		}
	}
	window := export(t, job).trees("GPU window")[0]
	if window.size > 300 || window.size < 150 {
		t.Errorf("a busy window has %d spans", window.size)
	}
	has(t, window.child(t, "ranges"), map[string]any{"ranges.left_out": 2900})
}

func TestExemplarsLeadToSpansThatWereSent(t *testing.T) {
	job := fakejob.New(0)
	job.Steps(100, 0)
	job.Stall(fakejob.AllReduce, 30*time.Second)
	r := export(t, job)
	sent := map[string]bool{}
	for _, request := range r.traces {
		for _, s := range request.ScopeSpans[0].Spans {
			sent[string(s.TraceId)+string(s.SpanId)] = true
		}
	}
	var metrics []string
	for name, points := range r.series() {
		for _, p := range points {
			for _, e := range p.exemplars {
				metric, _, _ := strings.Cut(name, "{")
				metrics = append(metrics, metric)
				equal(t, "an exemplar of "+name+" was sent", sent[string(e.TraceId)+string(e.SpanId)], true)
			}
		}
	}
	slices.Sort(metrics)
	equal(t, "metrics with exemplars", slices.Compact(metrics),
		[]string{"gpuspan.gpu.time", "gpuspan.kernel.time", "gpuspan.stalls", "gpuspan.step.duration"})
}

func TestTraceParent(t *testing.T) {
	const traceID, spanID = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
	roots := func(traceParent string, steps int) []*node {
		job := fakejob.New(0)
		job.Process.TraceParent = traceParent
		job.Steps(steps, 0)
		return export(t, job).trees("")
	}
	place := func(n *node) string {
		switch {
		case hex.EncodeToString(n.TraceId) == traceID && hex.EncodeToString(n.ParentSpanId) == spanID:
			return "under"
		case len(n.ParentSpanId) == 0 && len(n.Links) == 1 && hex.EncodeToString(n.Links[0].TraceId) == traceID:
			return "linked"
		default:
			return fmt.Sprint("alone", len(n.ParentSpanId)+len(n.Links))
		}
	}
	long := roots("00-"+traceID+"-"+spanID+"-01", 60_000)
	equal(t, "the first trace", place(long[0]), "under")
	equal(t, "a trace once the parent's is full", place(long[len(long)-1]), "linked")
	equal(t, "with a parent that is not sampled", place(roots("00-"+traceID+"-"+spanID+"-00", 5)[0]), "linked")
	equal(t, "with a malformed one", place(roots("00-"+traceID, 5)[0]), "alone0")
}

func TestTheWindowOfAFastLoopIsShortButWhole(t *testing.T) {
	job := fakejob.New(0)
	for range 200_000 {
		job.Kernel(fakejob.GEMM, 4*time.Microsecond)
	}
	window := export(t, job).trees("GPU window")[0]
	if window.length() < int64(100*ms) || window.length() > int64(250*ms) {
		t.Errorf("it is %d ns long", window.length())
	}
	has(t, window, map[string]any{"compute_ns": window.length(), "launch_delay.p99_ns": 4000})
	has(t, window.child(t, "heaviest kernels").children[0], map[string]any{"kernel.count": (window.length() + 3999) / 4000})
}

func TestTheStatesOfEveryWindowAddUpToItsLength(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	var jobs []activity.Source
	for rank := range 50 {
		job := fakejob.New(rank)
		for range 1 + random.IntN(300) {
			job.Kernel(fakejob.GEMM, time.Duration(1+random.IntN(1<<random.IntN(24))))
			job.Wait(time.Duration(random.IntN(1 << random.IntN(24))))
		}
		jobs = append(jobs, job)
	}
	windows := export(t, jobs...).trees("GPU window")
	equal(t, "windows", len(windows), len(jobs))
	for _, window := range windows {
		compute, _ := window.attributes["gpuspan.compute_ns"].(int64)
		idle, _ := window.attributes["gpuspan.idle_ns"].(int64)
		equal(t, "the sum", compute+idle, window.length())
	}
}
