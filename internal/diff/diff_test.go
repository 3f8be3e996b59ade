package diff_test

import (
	"bytes"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gpuspan/gpuspan/activity"
	"github.com/gpuspan/gpuspan/internal/diff"
)

const ms = 1_000_000

// program is a training loop. With its zero values a step takes 22 ms: 1 for input, 16 in eight GEMMs, 4 in eight norms
// and 1 in the optimizer.
type program struct {
	steps int
	rank  *int
	// slowdown applies to all kernels, and normSlowdown to the norms.
	slowdown, normSlowdown float64
	gemm                   string
	// hostDelay is idle time before a step.
	hostDelay func(step int) int64
	// autotune runs a second of other GEMMs before the first step, and makes the first two steps slow.
	autotune bool
	// lookEvery, if not zero, makes each step a graph replay, of which one in so many is looked into.
	lookEvery int
}

func (p program) batch(random *rand.Rand, id int) activity.Batch {
	const input, gemm, norm, adam, candidate = 1, 2, 3, 4, 5
	b := activity.Batch{
		Process: &activity.Process{ID: fmt.Sprint(id), PID: id, Rank: p.rank},
		Names:   []string{"embedding_kernel", "sgemm_128x64", "void layer_norm<float>(float*)", "adam_kernel", "sgemm_candidate"},
		Ended:   true,
	}
	if p.gemm != "" {
		b.Names[gemm-1] = p.gemm
	}
	now, speed := int64(1e18), 1.0
	run := func(name uint32, ns float64) {
		end := now + int64(ns*speed*(1+p.slowdown)*(0.95+0.1*random.Float64()))
		b.Records = append(b.Records, activity.Record{Kind: activity.Kernel, Name: name, Start: now, End: end})
		now = end
	}
	if p.autotune {
		run(candidate, 1000*ms)
	}
	for step := range p.steps {
		if speed = 1; p.autotune && step < 2 {
			speed = 10
		}
		if p.hostDelay != nil {
			now += p.hostDelay(step)
		}
		first := len(b.Records)
		run(input, ms)
		for range 8 {
			run(gemm, 2*ms)
			run(norm, ms/2*(1+p.normSlowdown))
		}
		run(adam, ms)
		if p.lookEvery == 0 {
			continue
		}
		for i := first; i < len(b.Records); i++ {
			b.Records[i].Graph, b.Records[i].Correlation = 1, uint32(step+1)
		}
		if step%p.lookEvery != p.lookEvery-1 {
			b.Records = append(b.Records[:first], activity.Record{Kind: activity.Replay, Graph: 1, Start: b.Records[first].Start, End: now})
		}
	}
	return b
}

type batches []activity.Batch

func (s *batches) Next(b *activity.Batch) error {
	if len(*s) == 0 {
		return io.EOF
	}
	*b, *s = (*s)[0], (*s)[1:]
	return nil
}

func measure(t *testing.T, seed uint64, programs ...program) *diff.Run {
	t.Helper()
	random := rand.New(rand.NewPCG(seed, 0))
	var source batches
	for i, p := range programs {
		source = append(source, p.batch(random, i))
	}
	run, err := diff.Measure("run", &source)
	if err != nil {
		t.Fatal(err)
	}
	return run
}

func compareRuns(t *testing.T, a, b *diff.Run) *diff.Result {
	t.Helper()
	result, err := diff.Compare(a, b)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func compare(t *testing.T, seed uint64, a, b program) *diff.Result {
	t.Helper()
	return compareRuns(t, measure(t, 2*seed, a), measure(t, 2*seed+1, b))
}

// changes lists all that is not the same, in a fixed order.
func changes(c *diff.Comparison) (all []string) {
	for _, row := range slices.Concat([]diff.Row{{Name: "total", Change: c.Total}}, c.States, c.Classes, c.Kernels) {
		if row.Verdict != diff.Same {
			all = append(all, row.Name+" "+string(row.Verdict))
		}
	}
	slices.Sort(all)
	return all
}

func textOf(t *testing.T, r *diff.Result, all bool) string {
	t.Helper()
	var out bytes.Buffer
	if err := r.WriteText(&out, all); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func every(period int, ns int64) func(int) int64 {
	return func(step int) int64 {
		if step%period == period-1 {
			return ns
		}
		return 0
	}
}

func TestVerdicts(t *testing.T) {
	plain := program{steps: 100}
	jitter := func(step int) int64 { return rand.New(rand.NewPCG(uint64(step), 1)).Int64N(10 * ms) }
	otherJitter := func(step int) int64 { return jitter(step + 1000) }
	for name, c := range map[string]struct {
		a, b program
		want []string
	}{
		"the same program":    {plain, program{steps: 100, slowdown: 0.02}, nil},
		"more steps":          {plain, program{steps: 700}, nil},
		"a long warm-up":      {plain, program{steps: 30, autotune: true}, nil},
		"one hiccup":          {plain, program{steps: 100, hostDelay: every(60, 900*ms)}, nil},
		"a noisy host":        {program{steps: 12, hostDelay: jitter}, program{steps: 12, hostDelay: otherJitter}, nil},
		"the same, in graphs": {program{steps: 300, lookEvery: 20}, program{steps: 200, lookEvery: 30, slowdown: 0.02}, nil},
		"a slower norm": {plain, program{steps: 50, normSlowdown: 0.5},
			[]string{"compute slower", "layer_norm<f32> slower", "normalization slower", "total slower"}},
		"a slightly faster norm": {plain, program{steps: 100, normSlowdown: -0.08},
			[]string{"layer_norm<f32> faster", "normalization faster"}},
		"slower kernels behind a slow host": {program{steps: 100, hostDelay: every(1, 500*ms)}, program{steps: 100, hostDelay: every(1, 498*ms), normSlowdown: 0.5},
			[]string{"compute slower", "layer_norm<f32> slower", "normalization slower"}},
		"a slower host":          {plain, program{steps: 100, hostDelay: every(1, 3*ms)}, []string{"idle slower", "total slower"}},
		"recurring slow steps":   {plain, program{steps: 200, hostDelay: every(10, 50*ms)}, []string{"idle slower", "total slower"}},
		"a hiccup hides nothing": {program{steps: 100, hostDelay: every(60, 9000*ms)}, program{steps: 100, hostDelay: every(1, 3*ms)}, []string{"idle slower", "total slower"}},
		"another GEMM":           {plain, program{steps: 100, gemm: "sgemm_256x64"}, []string{"sgemm_128x64 vanished", "sgemm_256x64 new"}},
		"a mangled name":         {program{steps: 100, gemm: "_Z4gemmIfEvPT_"}, program{steps: 100, gemm: "void gemm<float>(float*)"}, nil},
	} {
		for seed := range uint64(5) {
			got := &compare(t, seed, c.a, c.b).Devices[0]
			if d := cmp.Diff(c.want, changes(got)); d != "" || got.Basis != diff.PerStep {
				t.Errorf("%s, seed %d, per %s: %s", name, seed, got.Basis, d)
			}
		}
	}
}

func TestFiguresArePerSteadyStep(t *testing.T) {
	for _, lookEvery := range []int{0, 10} {
		a := program{steps: 200, autotune: lookEvery == 0, lookEvery: lookEvery}
		result := compare(t, 1, a, program{steps: 150, normSlowdown: 1, lookEvery: lookEvery})
		c := result.Devices[0]
		norm := c.Kernels[0]
		var states int64
		for _, state := range c.States {
			states += state.BNs
		}
		for what, pair := range map[string][2]float64{
			"step in A": {float64(c.Total.ANs), 22 * ms}, "step in B": {float64(c.Total.BNs), 26 * ms}, "states": {float64(states), 26 * ms},
			"norm in A": {float64(norm.ANs), 4 * ms}, "norm in B": {float64(norm.BNs), 8 * ms}, "launches": {norm.BCount, 8},
		} {
			if math.Abs(pair[0]/pair[1]-1) > 0.015 {
				t.Errorf("looks every %d: %s is %g, want %g", lookEvery, what, pair[0], pair[1])
			}
		}
		saysEstimated := strings.Contains(textOf(t, result, false), "layer_norm<f32> (estimated)")
		if want := lookEvery > 0; norm.Estimated != want || saysEstimated != want || c.Total.Estimated {
			t.Errorf("looks every %d: %+v", lookEvery, norm)
		}
	}
}

func TestWithoutStepsWholeRunsAreCompared(t *testing.T) {
	oneKernel := func(ns int64) *diff.Run {
		run, err := diff.Measure("run", &batches{{
			Process: &activity.Process{ID: "p"}, Names: []string{"solve\x1b[2J"}, Ended: true,
			Records: []activity.Record{{Kind: activity.Kernel, Name: 1, Start: 1e18, End: 1e18 + ns}},
		}})
		if err != nil {
			t.Fatal(err)
		}
		return run
	}
	result := compareRuns(t, oneKernel(100*ms), oneKernel(150*ms))
	if c := result.Devices[0]; c.Basis != diff.PerRun || c.Total.DeltaNs != 50*ms || !result.Exceeds(49) || result.Exceeds(50) {
		t.Errorf("got %+v", c)
	}
	if text := textOf(t, result, true); !strings.Contains(text, "no steady steps found") || strings.Contains(text, "\x1b") {
		t.Errorf("got %q", text)
	}
	if c := compareRuns(t, measure(t, 1, program{steps: 50}), oneKernel(ms)).Devices[0]; c.Basis != diff.PerRun {
		t.Errorf("with steps on one side only, the basis is %s", c.Basis)
	}
}

func TestALoopOfUploadsIsNotTheWorkload(t *testing.T) {
	b := activity.Batch{Process: &activity.Process{ID: "p"}, Names: []string{"solve"}, Ended: true}
	for i := range int64(20) {
		b.Records = append(b.Records, activity.Record{Kind: activity.Copy, Start: 1e18 + i*ms, End: 1e18 + i*ms + ms/2})
	}
	b.Records = append(b.Records, activity.Record{Kind: activity.Kernel, Name: 1, Start: 1e18 + 20*ms, End: 1e18 + 30*ms})
	run, err := diff.Measure("run", &batches{b})
	if err != nil {
		t.Fatal(err)
	}
	if c := compareRuns(t, run, run).Devices[0]; c.Basis != diff.PerRun || len(c.Kernels) != 1 {
		t.Errorf("got %+v", c)
	}
}

func TestGraphsNeverLookedIntoAreMentioned(t *testing.T) {
	result := compare(t, 1, program{steps: 100}, program{steps: 100, lookEvery: 1000})
	if text := textOf(t, result, false); !strings.Contains(text, "B: 100% of the time is in graphs") || result.Exceeds(0) {
		t.Error(text)
	}
}

func TestRanksArePairedByRank(t *testing.T) {
	rank := func(n int, slowdown float64) program { return program{steps: 50, rank: &n, slowdown: slowdown} }
	a := measure(t, 1, rank(0, 0), rank(1, 1), rank(2, 0), rank(3, 0))
	b := measure(t, 2, rank(2, 0.2), rank(1, 1), rank(0, -0.5), rank(7, 0))
	result := compareRuns(t, a, b)
	var got []string
	for _, c := range result.Devices {
		got = append(got, fmt.Sprint(*c.A.Rank, *c.B.Rank, " ", c.Total.Verdict))
	}
	if d := cmp.Diff([]string{"0 0 faster", "1 1 same", "2 2 slower"}, got); d != "" {
		t.Error(d)
	}
	text := textOf(t, result, false)
	if *result.Worst().B.Rank != 2 || !result.Exceeds(15) || !strings.Contains(text, "Only in A: rank 3") || !strings.Contains(text, "Only in B: rank 7") {
		t.Error(text)
	}
	if _, err := diff.Compare(a, measure(t, 3, rank(8, 0), rank(9, 0))); err == nil {
		t.Error("runs with no rank in common were compared")
	}
	if _, err := diff.Compare(measure(t, 3, rank(0, 0)), measure(t, 3, rank(1, 0))); err != nil {
		t.Errorf("two single ranks: %v", err)
	}
}

func TestStrayProcessesAreLeftOut(t *testing.T) {
	work := program{steps: 300}
	result := compareRuns(t, measure(t, 1, program{steps: 1}, work), measure(t, 2, work, program{steps: 2}))
	if len(result.Devices) != 1 || changes(&result.Devices[0]) != nil {
		t.Error(textOf(t, result, true))
	}
}

func TestRunWithoutWorkIsAnError(t *testing.T) {
	_, err := diff.Measure("idle.gpuspan", &batches{{Process: &activity.Process{ID: "p"}, Ended: true}})
	if err == nil || !strings.Contains(err.Error(), "idle.gpuspan has no GPU activity") {
		t.Errorf("got %v", err)
	}
}
