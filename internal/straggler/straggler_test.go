package straggler_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gpuspan/gpuspan/activity"
	"github.com/gpuspan/gpuspan/buckets"
	"github.com/gpuspan/gpuspan/internal/input"
	"github.com/gpuspan/gpuspan/internal/straggler"
)

const ms = 1_000_000

// The name table of every rank.
const (
	embedding uint32 = iota + 1
	gemm
	norm
	allReduce
	adam
)

var symbols = []string{"embedding_kernel", "sgemm_128x64", "layer_norm_kernel", "ncclDevKernel_AllReduce_Sum_f32", "adam_kernel"}

// rank is how one rank differs from a healthy one, which computes for 24 ms a step.
type rank struct {
	slowdown    float64
	extraLayers int
	extraLookup int64
	// hostDelay is how late the host launches each step, if it does.
	hostDelay func(step int) int64
	// job is empty for the usual one.
	job string
}

func always(ns int64) func(int) int64 { return func(int) int64 { return ns } }

// simulate runs ranks that meet in an all-reduce in each step. Each GPU is up to 1.5% off, and each kernel 5% more. With
// graphs, steps are graph replays of which one in ten is looked into.
func simulate(seed uint64, steps int, graphs bool, ranks ...rank) []*buckets.Snapshot {
	random := rand.New(rand.NewPCG(seed, 0))
	clocks, speeds := make([]int64, len(ranks)), make([]float64, len(ranks))
	records := make([][]activity.Record, len(ranks))
	for i, r := range ranks {
		clocks[i], speeds[i] = 1e18, (1+r.slowdown)*(0.985+0.03*random.Float64())
	}
	run := func(i int, name uint32, ns int64) {
		records[i] = append(records[i], activity.Record{Kind: activity.Kernel, Name: name, Start: clocks[i], End: clocks[i] + ns})
		clocks[i] += ns + 2000
	}
	compute := func(i int, name uint32, ns int64) {
		run(i, name, int64(float64(ns)*speeds[i]*(0.95+0.1*random.Float64())))
	}
	for step := range steps {
		first := make([]int, len(ranks))
		for i, r := range ranks {
			if first[i] = len(records[i]); r.hostDelay != nil {
				clocks[i] += r.hostDelay(step)
			}
			compute(i, embedding, 3*ms+r.extraLookup)
			for range 8 + r.extraLayers {
				compute(i, gemm, 2*ms)
				compute(i, norm, ms/2)
			}
		}
		met := slices.Max(clocks) + 2*ms
		for i := range ranks {
			run(i, allReduce, met-clocks[i])
			compute(i, adam, ms)
			if graphs {
				records[i] = append(records[i][:first[i]], asReplay(records[i][first[i]:], step)...)
			}
		}
	}
	var snapshots []*buckets.Snapshot
	for i, r := range ranks {
		a := buckets.New(buckets.Config{})
		a.Add(&activity.Batch{
			Process: &activity.Process{PID: 100 + i, Host: fmt.Sprint("node", i/4), Rank: &i, Job: r.job},
			Devices: []activity.Device{{UUID: fmt.Sprint("GPU-", i)}},
			Names:   symbols, Records: records[i], Ended: true,
		})
		snapshots = append(snapshots, a.Snapshot())
	}
	return snapshots
}

func asReplay(kernels []activity.Record, step int) []activity.Record {
	if step%10 != 0 {
		return []activity.Record{{Kind: activity.Replay, Graph: 1, Start: kernels[0].Start, End: kernels[len(kernels)-1].End}}
	}
	for i := range kernels {
		kernels[i].Graph, kernels[i].Correlation = 1, uint32(step+1)
	}
	return kernels
}

func verdicts(snapshots []*buckets.Snapshot) (all []string) {
	for _, s := range straggler.Find(snapshots) {
		all = append(all, fmt.Sprint(s.Rank, " ", s.Cause))
	}
	slices.Sort(all)
	return all
}

func TestVerdicts(t *testing.T) {
	slow := rank{slowdown: 0.25}
	at := func(period, phase int, ns int64) rank {
		return rank{hostDelay: func(step int) int64 {
			if step%period == phase {
				return ns
			}
			return 0
		}}
	}
	for name, c := range map[string]struct {
		ranks []rank
		want  []string
	}{
		"healthy":                        {make([]rank, 8), nil},
		"healthy pair":                   {make([]rank, 2), nil},
		"one rank":                       {[]rank{slow}, nil},
		"slow GPU":                       {[]rank{{}, {}, slow, {}}, []string{"2 gpu"}},
		"slow GPU of two":                {[]rank{slow, {}}, []string{"0 gpu"}},
		"slow node":                      {[]rank{{}, {}, slow, slow}, []string{"2 gpu", "3 gpu"}},
		"slow host":                      {[]rank{{}, {hostDelay: always(5 * ms)}, {}, {}}, []string{"1 host"}},
		"host that keeps stalling":       {[]rank{{}, {}, at(10, 5, 100*ms)}, []string{"2 host"}},
		"all hosts slow":                 {slices.Repeat([]rank{{hostDelay: always(20 * ms)}}, 4), nil},
		"hosts slow in turn":             {[]rank{at(3, 0, 5*ms), at(3, 1, 5*ms), at(3, 2, 5*ms)}, nil},
		"slow start":                     {[]rank{{}, at(1000, 1, 5000*ms), {}}, nil},
		"one checkpoint":                 {[]rank{at(1000, 30, 5000*ms), {}, {}}, nil},
		"heavier stage":                  {[]rank{{}, {}, {}, {extraLayers: 2}}, nil},
		"larger shard":                   {[]rank{{}, {}, {}, {extraLookup: 10 * ms}}, nil},
		"slow GPU in the heavier stage":  {[]rank{{}, {}, {extraLayers: 4}, {extraLayers: 4, slowdown: 0.25}}, []string{"3 gpu"}},
		"slow GPU that nobody waits for": {[]rank{{}, slow, {extraLayers: 8}, {extraLayers: 8}}, nil},
		"slow GPU behind a slower one":   {[]rank{{}, {}, {}, {slowdown: 0.15}, {slowdown: 0.6}}, []string{"4 gpu"}},
		"another job":                    {[]rank{{}, {}, {slowdown: 0.25, job: "other"}}, nil},
	} {
		for seed := range uint64(10) {
			if diff := cmp.Diff(c.want, verdicts(simulate(seed, 60, false, c.ranks...))); diff != "" {
				t.Errorf("%s, seed %d: %s", name, seed, diff)
			}
		}
	}
}

func TestStragglerIsPlacedAndSized(t *testing.T) {
	found := straggler.Find(simulate(1, 100, false, rank{}, rank{}, rank{}, rank{}, rank{}, rank{hostDelay: always(10 * ms)}))
	if len(found) != 1 {
		t.Fatalf("found %+v", found)
	}
	s := found[0]
	t.Log(s.Text)
	if s.Rank != 5 || s.Host != "node1" || s.Device != "GPU-5" || s.PID != 105 || s.Peers != 5 || s.Estimated ||
		math.Abs(float64(s.WaitPerStepNs)-10*ms) > ms || math.Abs(s.WaitShare-10.0/36) > 0.03 {
		t.Errorf("got %+v", s)
	}
}

func TestWaitInsideGraphsIsEstimated(t *testing.T) {
	found := straggler.Find(simulate(1, 200, true, rank{}, rank{slowdown: 0.3}, rank{}))
	if len(found) != 1 || found[0].Rank != 1 || found[0].Cause != straggler.GPU || !found[0].Estimated {
		t.Errorf("found %+v", found)
	}
}

func TestWithoutSteps(t *testing.T) {
	late := rank{hostDelay: func(step int) int64 { return int64(step%2) * 500 * ms }}
	if got := verdicts(simulate(1, 3, false, rank{}, late)); got != nil {
		t.Errorf("one late start gives %v", got)
	}
	if got := verdicts(simulate(1, 3, false, rank{}, rank{slowdown: 0.5})); !slices.Equal(got, []string{"1 gpu"}) {
		t.Errorf("a slow GPU gives %v", got)
	}
}

func TestRunsAtDifferentTimesAreNotCompared(t *testing.T) {
	snapshots := simulate(1, 60, false, rank{}, rank{slowdown: 0.5})
	later := &snapshots[1].Devices[0]
	later.First, later.Last = later.First+3600e9, later.Last+3600e9
	if got := verdicts(snapshots); got != nil {
		t.Errorf("got %v", got)
	}
}

// Rank 1 computes 29% longer than rank 0, but on other embedding tables.
func TestUnevenlyShardedRanksAreNoStragglers(t *testing.T) {
	const traces = "../../../shared/traces/"
	if _, err := os.Stat(traces); err != nil {
		t.Skip("the shared traces are absent")
	}
	in, err := input.Open([]string{traces + "ddp-rank0.json.gz", traces + "ddp-rank1.json.gz"}, input.Options{})
	if err != nil {
		t.Fatal(err)
	}
	snapshots, err := input.Aggregate(in, nil)
	if got := verdicts(snapshots); err != nil || len(snapshots) != 2 || got != nil {
		t.Errorf("got %v from %d ranks, error %v", got, len(snapshots), err)
	}
}
