package diff

import (
	"math"

	"gonum.org/v1/gonum/stat"

	"github.com/gpuspan/gpuspan/activity"
	"github.com/gpuspan/gpuspan/buckets"
)

// Noise has two parts. The spread between steps is measured. The difference between two runs of one program, which
// clocks, heat and the host cause, cannot be seen in either run, and is allowed for by fixed shares.
const (
	standardErrors = 3
	// totalDrift is for the step and for all its computing, and kernelDrift for a kernel, a class or the copies.
	totalDrift  = 0.03
	kernelDrift = 0.05
	// leastShare is the part of the GPU's busy time below which no change is worth a look.
	leastShare = 0.002
	// With fewer than minBlocks, or with estimates, the spread says little and the fixed shares count double.
	minBlocks = 3
)

// drift is how far apart two runs of one program may be, in nanoseconds.
type drift struct {
	// slack is that of the step. Any of it may show in idle time and in communication, which are waits.
	slack     float64
	computing float64
	least     float64
}

func newDrift(a, b *samples) drift {
	smaller := func(states ...buckets.State) float64 {
		var inA, inB float64
		for _, state := range states {
			inA, inB = inA+a.states[state].mean(), inB+b.states[state].mean()
		}
		return min(inA, inB)
	}
	return drift{
		slack:     totalDrift * min(a.total.mean(), b.total.mean()),
		computing: totalDrift * smaller(buckets.Compute, buckets.InGraph),
		least:     leastShare * smaller(buckets.Compute, buckets.InGraph, buckets.Communication, buckets.Memory),
	}
}

func (d drift) ofWork(a, b series) float64 { return max(kernelDrift*min(a.mean(), b.mean()), d.least) }

func (d drift) ofClass(class activity.Class, a, b series) float64 {
	if class.IsCommunication() {
		return max(d.ofWork(a, b), d.slack)
	}
	return d.ofWork(a, b)
}

func (d drift) ofState(state buckets.State, a, b series) float64 {
	switch state {
	case buckets.Compute, buckets.InGraph:
		return max(d.computing, d.least)
	case buckets.Memory:
		return d.ofWork(a, b)
	default:
		return d.slack
	}
}

// Verdict says whether a difference is a change.
type Verdict string

// The verdicts. Slower is more time, and Faster less.
const (
	Same     Verdict = "same"
	Slower   Verdict = "slower"
	Faster   Verdict = "faster"
	New      Verdict = "new"
	Vanished Verdict = "vanished"
)

// Change compares one time in the two runs. Times are per step or per run, as the Comparison says.
type Change struct {
	ANs     int64 `json:"a_ns"`
	BNs     int64 `json:"b_ns"`
	DeltaNs int64 `json:"delta_ns"`
	// Percent is DeltaNs as a part of ANs, or nil when that is zero.
	Percent *float64 `json:"percent"`
	// NoiseNs is the largest difference that is not called a change.
	NoiseNs   int64   `json:"noise_ns"`
	Verdict   Verdict `json:"verdict"`
	Estimated bool    `json:"estimated"`
}

// judge compares two series, of which one may be nil.
func judge(a, b series, allowed float64, estimated bool) Change {
	if estimated || a != nil && len(a) < minBlocks || b != nil && len(b) < minBlocks {
		allowed *= 2
	}
	c := Change{
		ANs: int64(math.Round(a.mean())), BNs: int64(math.Round(b.mean())), Verdict: Same, Estimated: estimated,
		NoiseNs: int64(max(allowed, standardErrors*math.Hypot(a.standardError(), b.standardError()))),
	}
	c.DeltaNs = c.BNs - c.ANs
	if c.ANs > 0 {
		c.Percent = new(math.Round(1e4*float64(c.DeltaNs)/float64(c.ANs)) / 100)
	}
	switch {
	case c.DeltaNs > c.NoiseNs:
		c.Verdict = Slower
	case c.DeltaNs < -c.NoiseNs:
		c.Verdict = Faster
	}
	return c
}

func (s series) mean() float64 {
	if len(s) == 0 {
		return 0
	}
	return stat.Mean(s, nil)
}

func (s series) standardError() float64 {
	if len(s) < 2 {
		return 0
	}
	return stat.StdErr(stat.StdDev(s, nil), float64(len(s)))
}
