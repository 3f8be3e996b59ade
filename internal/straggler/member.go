package straggler

import (
	"math"

	"github.com/gpuspan/gpuspan/activity"
	"github.com/gpuspan/gpuspan/buckets"
)

const (
	// minSteps is how many steps, or slow steps, make a pattern.
	minSteps = 3
	// maxUnknownShare is how much of a rank's time may be unobserved, or in graphs that were never looked into.
	maxUnknownShare = 0.2
	// maxMixDifference is the part of their kernel time by which the launches of two like ranks may differ.
	maxMixDifference = 0.03
	// slowerKernel is the ratio of mean durations from which a kernel counts as slower.
	slowerKernel = 1.02
)

// member is one rank's work on one GPU.
type member struct {
	process *activity.Process
	device  *buckets.Device
	// kernels holds all but communication, by symbol.
	kernels map[string]*buckets.Kernel

	// These are shares of the measured time: in communication alone, in compute, and idle or copying.
	waiting, computing, starved float64
	// longestWait is the share of the longest collective, where that may be a wait for a rank to start up.
	longestWait float64
	stepNs      float64
	estimated   bool
}

// membersOf returns the GPUs on which ranks have run collectives. The wait of other ranks cannot be seen.
func membersOf(snapshots []*buckets.Snapshot) (members []*member) {
	for _, s := range snapshots {
		if s.Process == nil || s.Process.Rank == nil {
			continue
		}
		for i := range s.Devices {
			d := &s.Devices[i]
			if d.CollectivesFinished == 0 {
				continue
			}
			m := &member{process: s.Process, device: d, kernels: map[string]*buckets.Kernel{}}
			for j := range d.Kernels {
				if k := &d.Kernels[j]; !k.Class.IsCommunication() && k.Count > 0 {
					m.kernels[k.Symbol] = k
				}
			}
			members = append(members, m)
		}
	}
	return members
}

// sameRun reports whether two members can have waited for each other.
func sameRun(a, b *member) bool {
	return a.process.Job == b.process.Job && a.process.WorldSize == b.process.WorldSize &&
		a.device.First < b.device.Last && b.device.First < a.device.Last
}

// hasSteps reports whether the member has steps that hold its collectives. In a very short run, the only loop to be
// found may be that over the layers between two collectives.
func (m *member) hasSteps() bool {
	normal := &m.device.Steps.Normal.Times
	return m.device.Steps.NormalCount >= minSteps && normal.State[buckets.Communication]+normal.Overlapped+normal.State[buckets.InGraph] > 0
}

// measure splits the member's steady steps, or else its whole run, and reports whether enough of that is known.
func (m *member) measure(bySteps bool) bool {
	d := m.device
	times, steps := d.Active, d.Steps.NormalCount
	if bySteps {
		times = d.Steps.Normal.Times
		if d.Steps.SlowCount >= minSteps {
			times.Add(&d.Steps.Slow.Times)
			steps += d.Steps.SlowCount
		}
	}
	wall := float64(times.Wall())
	if wall == 0 {
		return false
	}
	share := func(s buckets.State) float64 { return float64(times.State[s]) / wall }
	m.waiting, m.computing, m.starved = share(buckets.Communication), share(buckets.Compute), share(buckets.Idle)+share(buckets.Memory)
	if inGraph := float64(d.Times.State[buckets.InGraph]); inGraph > 0 {
		m.waiting += share(buckets.InGraph) * float64(d.GraphCommunication) / inGraph
		m.computing += share(buckets.InGraph) * float64(d.GraphCompute) / inGraph
		m.estimated = d.GraphCommunication+d.GraphCompute > 0
	}
	if bySteps {
		m.stepNs = wall / float64(steps)
	} else {
		for i := range d.Kernels {
			if k := &d.Kernels[i]; k.Class.IsCommunication() {
				m.longestWait = max(m.longestWait, float64(k.Durations.Max)/wall)
			}
		}
	}
	return m.waiting+m.computing+m.starved >= 1-maxUnknownShare
}

// sameMix reports whether two members launch the same kernels equally often, in all or per step. Proportions would not
// do: a pipeline stage with more layers has the same.
func sameMix(a, b *member) bool {
	stepsA, stepsB := float64(a.device.Steps.Count), float64(b.device.Steps.Count)
	return mixDifference(a, b, 1) <= maxMixDifference ||
		stepsA > 0 && stepsB > 0 && mixDifference(a, b, stepsA/stepsB) <= maxMixDifference
}

// mixDifference returns the part of the kernel time that is in launches which only one of the two makes, once b's counts
// have been scaled.
func mixDifference(a, b *member, scale float64) float64 {
	var unmatched, all float64
	add := func(k *buckets.Kernel, countA, countB float64) {
		unmatched += math.Abs(countA-countB) * meanNs(k)
		all += max(countA, countB) * meanNs(k)
	}
	for symbol, k := range a.kernels {
		var countB float64
		if other := b.kernels[symbol]; other != nil {
			countB = scale * float64(other.Count)
		}
		add(k, float64(k.Count), countB)
	}
	for symbol, k := range b.kernels {
		if a.kernels[symbol] == nil {
			add(k, 0, scale*float64(k.Count))
		}
	}
	return unmatched / max(all, 1)
}

// broadlySlower reports whether most of the peer's kernel time is in kernels that m runs slower. A slow GPU slows most of
// them, and a larger shard of a table only a few.
func broadlySlower(m, peer *member) bool {
	var slower, all int64
	for symbol, k := range peer.kernels {
		all += k.Ns
		if own := m.kernels[symbol]; own != nil && meanNs(own) > slowerKernel*meanNs(k) {
			slower += k.Ns
		}
	}
	return 2*slower > all
}

func meanNs(k *buckets.Kernel) float64 { return float64(k.Ns) / float64(k.Count) }
