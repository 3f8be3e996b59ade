package exporter_test

import (
	"crypto/sha256"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/gpuspan/gpuspan/internal/fakejob"
)

const ms = time.Millisecond

func near(t *testing.T, what string, got, want float64) {
	t.Helper()
	if math.Abs(got-want) > 1e-6 {
		t.Errorf("%s is %v, want %v", what, got, want)
	}
}

// checkSeries holds every series to what Prometheus and rate() need.
func checkSeries(t *testing.T, r *receiver) {
	t.Helper()
	for name, points := range r.series() {
		if points[0].value != 0 && name != "gpuspan.process.running{}" && name != "gpuspan.capture.state{capture=tracing}" {
			t.Errorf("%s begins at %v", name, points[0].value)
		}
		for i, p := range points[1:] {
			if p.time/1e6 <= points[i].time/1e6 {
				t.Errorf("%s has a point at %d after one at %d", name, p.time, points[i].time)
			}
			if p.monotonic && p.value < points[i].value {
				t.Errorf("%s falls from %v to %v", name, points[i].value, p.value)
			}
		}
	}
}

func TestMetricsAddUpToWhatRan(t *testing.T) {
	job := fakejob.New(3)
	job.Steps(1000, 0)
	job.Steps(1, 200*ms)
	job.Steps(999, 0)
	job.Lose(42, 50*ms)
	job.Kernel(fakejob.GEMM, 10*ms)
	r := export(t, job)
	checkSeries(t, r)
	for name, want := range map[string]float64{
		"gpuspan.gpu.time{state=compute}":                28.01,
		"gpuspan.gpu.time{state=communication}":          6,
		"gpuspan.gpu.time{state=memory}":                 2,
		"gpuspan.gpu.time{state=idle}":                   4.2,
		"gpuspan.idle.time{cause=host_busy}":             4.2,
		"gpuspan.unobserved.time{reason=ring_full}":      0.05,
		"gpuspan.records.lost{reason=ring_full}":         42,
		"gpuspan.class.time{class=gemm,estimated=false}": 20.01,
		"gpuspan.kernel.time{class=normalization":        8,
		"gpuspan.kernel.runs{":                           6001,
		"gpuspan.kernel.duration{}":                      6001,
		"gpuspan.launch.delay{}":                         8001,
		"gpuspan.calls{call=launch}":                     8001,
		"gpuspan.copy.bytes{direction=host_to_device}":   2e9,
		"gpuspan.range.gpu.time{range=forward}":          28,
		"gpuspan.ranges{range=step #}":                   2000,
		"gpuspan.step.duration{}":                        1999,
		"gpuspan.slow_steps{}":                           1,
		"gpuspan.slow_steps.extra.time{}":                0.2,
		"gpuspan.collectives.finished{}":                 2000,
		"gpuspan.process.running{}":                      0,
	} {
		near(t, name, r.total(name), want)
	}
	if r.total("gpuspan.finding.share{") == 0 {
		t.Error("a job that waits for its host for a tenth of the time has no finding")
	}
	running := r.series()["gpuspan.process.running{}"]
	equal(t, "the time of the first point", running[0].time, fakejob.Start.UnixNano())
	equal(t, "the time of the last point", running[len(running)-1].time, job.Now())
	equal(t, "the points in 40 s", len(running), 4)
	for _, m := range r.metrics[len(r.metrics)-1].ScopeMetrics[0].Metrics {
		if m.Name == "gpuspan.gpu.time" {
			equal(t, "labels", attributes(m.GetSum().DataPoints[0].Attributes),
				map[string]any{"rank": "3", "gpu": fakejob.GPU, "state": "compute", "host.name": "node1"})
		}
	}
}

func TestAJobOfMicrosecondsHasAZeroAndAFinalPoint(t *testing.T) {
	job := fakejob.New(0)
	job.Kernel(fakejob.GEMM, 5*time.Microsecond)
	r := export(t, job)
	checkSeries(t, r)
	near(t, "runs", r.total("gpuspan.kernel.runs{"), 1)
	equal(t, "traces", len(r.trees("GPU window")), 1)
}

func TestAProcessWithNoGPUWorkHasNoStates(t *testing.T) {
	r := export(t, fakejob.New(0))
	checkSeries(t, r)
	equal(t, "series", len(r.series()), 3)
	equal(t, "traces", len(r.traces), 0)
}

func TestEstimatesSaySo(t *testing.T) {
	job := fakejob.New(0)
	job.Kernel(fakejob.Norm, ms)
	for i := range 2000 {
		job.Replay(9, i%500 == 0, 5*ms, fakejob.GEMM, fakejob.GEMM, fakejob.GEMM, fakejob.AllReduce)
	}
	r := export(t, job)
	checkSeries(t, r)
	near(t, "estimated GEMM", r.total("gpuspan.kernel.time{class=gemm,estimated=true"), 30)
	near(t, "estimated classes", r.total("gpuspan.class.time{", "estimated=true"), 40)
	near(t, "exact kernels", r.total("gpuspan.kernel.time{", "estimated=false"), 0.001)
	near(t, "communication in graphs", r.total("gpuspan.graph.estimated.time{state=communication}"), 1996*0.005)
	near(t, "replays", r.total("gpuspan.graph.replays{graph=graph-"), 2000)

	// The last window has no look in it.
	windows := r.trees("GPU window")
	last := windows[len(windows)-1]
	heaviest := last.child(t, "heaviest kernels").children[0].attributes
	equal[any](t, "its symbol", heaviest["gpuspan.kernel.symbol"], fakejob.GEMM)
	equal[any](t, "its mark", heaviest["gpuspan.estimated"], true)
	equal[any](t, "its runs", heaviest["gpuspan.kernel.count"], int64(150))
	graph := last.child(t, "graphs").children[0]
	equal[any](t, "the window's replays", graph.attributes["gpuspan.graph.replays"], int64(50))
	near(t, "the replays under its name", r.total("gpuspan.graph.replays{graph="+graph.Name+"}"), 2000)
}

// The heaviest kernels change all the time, their symbols do not compress, and slow steps abound.
func TestARankStaysWithinItsBudgetWhateverItsKernels(t *testing.T) {
	const length = 30 * time.Minute
	random, job, runs := rand.New(rand.NewPCG(1, 2)), fakejob.New(0), 0
	kinds := []string{"gemm", "conv", "flash_attn", "layer_norm", "softmax", "elementwise", "reduce", "adam", "sort", "ncclAllGather"}
	for phase := 0; job.Now() < fakejob.Start.Add(length).UnixNano(); phase++ {
		var symbols []string
		for i := range 40 {
			symbol := []byte(kinds[i%len(kinds)])
			for range 15 {
				symbol = fmt.Appendf(symbol, "_%x", sha256.Sum256(fmt.Append(nil, string(symbol), phase, i)))
			}
			symbols = append(symbols, string(symbol))
		}
		for step := range 50 {
			job.Range("step #", uint64(step+1), func() {
				for i, symbol := range symbols {
					job.Range(fmt.Sprintf("layer %c%c", 'a'+phase%26, 'a'+i%26), 0, func() { job.Kernel(symbol, 5*ms+time.Duration(random.IntN(5e6))) })
					job.Wait(5 * ms)
					runs++
				}
			})
			job.Wait(time.Duration(random.IntN(10)/9) * time.Second)
		}
	}
	p := job.Process
	p.Job, p.Namespace, p.Pod, p.Host = "llama-pretrain-2027-01", "research-training", "llama-pretrain-2027-01-workers-0-117-x7k2p", "gke-a3-pool-5f0c1d2e-9xkq"
	r := export(t, job)
	checkSeries(t, r)
	near(t, "the runs in all series", r.total("gpuspan.kernel.runs{"), float64(runs))
	series, most, named := r.series(), 0, 0
	for now := fakejob.Start.UnixNano(); now < job.Now(); now += int64(15 * time.Second) {
		active := 1 // target_info
		for _, points := range series {
			if points[0].time <= now && now < points[len(points)-1].time+int64(5*time.Minute) {
				active++
			}
		}
		most = max(most, active)
	}
	for name := range series {
		if strings.HasPrefix(name, "gpuspan.kernel.time{") {
			named++
		}
	}
	rate := float64(r.bytes) / length.Seconds()
	t.Logf("%d active series, %d kernels named in all, %.0f bytes a second, %d traces", most, named, rate, len(r.traces))
	if most > 150 || rate > 2000 || named < 30 {
		t.Error("want at most 150 active series and 2000 bytes a second, and a heaviest set that follows the job")
	}
}

func TestANewHeavyKernelGetsASeries(t *testing.T) {
	job := fakejob.New(0)
	for i := range 2000 {
		job.Kernel(fmt.Sprintf("warm_up_%c", 'a'+i%20), 10*ms)
	}
	for range 100 {
		job.Kernel("steady", 400*ms)
	}
	r := export(t, job)
	checkSeries(t, r)
	near(t, "its time", r.total("gpuspan.kernel.time{", "kernel=steady"), 40)
	near(t, "all time", r.total("gpuspan.kernel.time{"), 60)
}

func TestProcessesStayApartAndTheirSettingsWin(t *testing.T) {
	t.Setenv("OTEL_SERVICE_NAME", "agent")
	t.Setenv("OTEL_RESOURCE_ATTRIBUTES", "service.instance.id=pod,team=infra,zone=a")
	plain, named := fakejob.New(0), fakejob.New(1)
	named.Process.Service, named.Process.Resource = "trainer", "team=ml%20ops,broken,bytes=%ff"
	r := export(t, plain, named)
	first, last := attributes(r.metrics[0].Resource.Attributes), attributes(r.metrics[len(r.metrics)-1].Resource.Attributes)
	for key, want := range map[string][2]any{
		"service.name": {"agent", "trainer"}, "service.instance.id": {"pod/process0", "pod/process1"},
		"team": {"infra", "ml ops"}, "zone": {"a", "a"}, "bytes": {nil, `\xff`}, "gpuspan.rank": {int64(0), int64(1)},
	} {
		equal(t, key, [2]any{first[key], last[key]}, want)
	}
}

func TestNamesThatAreNotTextDoNotSpoilARequest(t *testing.T) {
	job := fakejob.New(0)
	job.Range("\xff\x1b[2J", 0, func() {
		job.Kernel("bad\xc3", ms)
		job.Kernel(strings.Repeat("é", 5000)+"a", ms)
		job.Kernel(strings.Repeat("é", 5000)+"b", ms)
	})
	r := export(t, job)
	checkSeries(t, r)
	near(t, "runs", r.total("gpuspan.kernel.runs{"), 3)
	for _, k := range r.trees("GPU window")[0].child(t, "heaviest kernels").children {
		if symbol := k.attributes["gpuspan.kernel.symbol"].(string); len(symbol) > 2048 {
			t.Errorf("a symbol has %d bytes", len(symbol))
		}
	}
}

func TestAKernelThatReturnsGoesOnFromItsOldValue(t *testing.T) {
	job := fakejob.New(0)
	for range 2 {
		job.Kernel("validation", 20*time.Second)
		for i := range 600 {
			job.Kernel(fmt.Sprintf("training_%c", 'a'+i%10), time.Second)
		}
	}
	r := export(t, job)
	checkSeries(t, r)
	near(t, "its time", r.total("gpuspan.kernel.time{", "kernel=validation"), 40)
	points := r.series()["gpuspan.kernel.runs{class=other,estimated=false,kernel=validation}"]
	var pause int64
	for i, p := range points[1:] {
		if pause = max(pause, p.time-points[i].time); p.value > points[i].value && p.time-points[i].time > int64(time.Minute) {
			t.Errorf("rate() misses the step from %v to %v", points[i], p)
		}
	}
	if pause < int64(5*time.Minute) {
		t.Errorf("its series paused for only %d ns", pause)
	}
}
