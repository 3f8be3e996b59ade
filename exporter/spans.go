package exporter

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gpuspan/gpuspan/activity"
	"github.com/gpuspan/gpuspan/buckets"
	"github.com/gpuspan/gpuspan/internal/findings"
	"github.com/gpuspan/gpuspan/internal/text"
)

// With the slices and the groups, these keep a trace under 300 spans.
const (
	kernelSpans = 10
	graphSpans  = 5
	rangeSpans  = 100
)

// times sets a split of time.
func (s span) times(prefix string, t *buckets.Times) {
	for state, ns := range t.State {
		s.number(prefix+buckets.State(state).String()+"_ns", ns)
	}
	for cause, ns := range t.Idle {
		s.number(prefix+"idle."+buckets.Cause(cause).String()+"_ns", ns)
	}
	for reason, ns := range t.Unobserved {
		s.number(prefix+"unobserved."+activity.Reason(reason).String()+"_ns", ns)
	}
	s.number(prefix+"overlapped_communication_ns", t.Overlapped)
}

// standing sets what is known of the device and its process as a whole.
func (s span) standing(snapshot *buckets.Snapshot, d *buckets.Device) {
	s.text("gpu", d.UUID)
	s.text("gpu.model", d.Model)
	s.text("step.period", d.Steps.Period)
	s.number("step.median_ns", d.Steps.Median)
	s.count("collectives.started", d.CollectivesStarted)
	s.count("collectives.finished", d.CollectivesFinished)
	for reason, n := range snapshot.Lost {
		s.count("records.lost."+activity.Reason(reason).String(), n)
	}
	for i, f := range findings.Of(d) {
		s.text(fmt.Sprint("finding.", i+1), f.Text)
	}
}

// extraTime says where a slow step's time went.
func (s span) extraTime(step *buckets.Step) {
	extra := step.Times
	extra.Sub(&step.Usual)
	s.number("step.usual_ns", step.Usual.Wall())
	s.times("extra.", &extra)
	s.text("summary", fmt.Sprintf("Step %d took %s, where %s is usual, with %s more of %s.", step.Number,
		text.Duration(step.End-step.Start), text.Duration(step.Usual.Wall()),
		text.Duration(extra.State[extra.Dominant()]), stateName(&extra)))
}

// stateName names the dominant state, with its main cause or reason.
func stateName(t *buckets.Times) string {
	switch state := t.Dominant(); state {
	case buckets.Idle:
		return "idle: " + buckets.Cause(largest(t.Idle[:], itself)).String()
	case buckets.Unobserved:
		return "unobserved: " + activity.Reason(largest(t.Unobserved[:], itself)).String()
	default:
		return state.String()
	}
}

// sliceName names what a bucket mostly holds.
func sliceName(b *buckets.Bucket) string {
	name := stateName(&b.Times)
	switch b.Times.Dominant() {
	case buckets.Compute:
		return name + ": " + activity.Class(largest(b.Classes[:activity.AllReduce], totalTime)).String()
	case buckets.Communication:
		return name + ": " + (activity.AllReduce + activity.Class(largest(b.Classes[activity.AllReduce:], totalTime))).String()
	case buckets.Memory:
		if most := largest(b.Copies[:], totalTime); b.Copies[most].Ns > 0 {
			return name + ": " + activity.Direction(most).String()
		}
	default:
	}
	return name
}

// largest returns the index of the first largest element.
func largest[T any](array []T, value func(T) int64) (index int) {
	for i := range array {
		if value(array[i]) > value(array[index]) {
			index = i
		}
	}
	return index
}

// describe sets what ran in a stretch on s, and adds its timeline, kernels and graphs below. It returns the
// exemplars of the kernels.
func (s span) describe(in *stretch, d *buckets.Device) []exemplar {
	for class, total := range in.sum.Classes {
		s.number("class."+activity.Class(class).String()+"_ns", total.Ns)
	}
	for direction, total := range in.sum.Copies {
		key := "copy." + activity.Direction(direction).String()
		s.count(key+".count", total.Count)
		s.count(key+".bytes", total.Bytes)
		s.number(key+"_ns", total.Ns)
	}
	s.number("copy.pageable_ns", in.totals.Pageable.Ns)
	s.count("allocations", in.totals.Allocations.Count)
	s.number("graph.estimated_compute_ns", in.totals.GraphCompute)
	s.number("graph.estimated_communication_ns", in.totals.GraphCommunication)
	s.number("launch_delay.p50_ns", in.totals.Delay.Quantile(0.5))
	s.number("launch_delay.p99_ns", in.totals.Delay.Quantile(0.99))
	s.addTimeline(in)
	s.addGraphs(in)
	return s.addKernels(in, d)
}

// addTimeline adds a span for each run of slices that mostly hold the same.
func (s span) addTimeline(in *stretch) {
	group := s.child("timeline", in.from, in.to)
	for rest := in.slices; len(rest) > 0; {
		var run buckets.Bucket
		name := sliceName(&rest[0])
		for ; len(rest) > 0 && sliceName(&rest[0]) == name; rest = rest[1:] {
			run.Add(&rest[0])
		}
		group.child(name, run.Start, run.End).times("", &buckets.Times{State: run.Times.State})
	}
}

func (s span) addKernels(in *stretch, d *buckets.Device) (exemplars []exemplar) {
	if len(in.kernels) == 0 {
		return nil
	}
	group := s.child("heaviest kernels", in.from, in.to)
	group.number("kernel.distinct", int64(len(in.kernels)))
	for _, k := range in.kernels[:min(len(in.kernels), kernelSpans)] {
		// Which of two kernels with one name gets a tag depends on which came first, so the process's names win.
		known := &k
		if i := slices.IndexFunc(d.Kernels, func(other buckets.Kernel) bool { return other.Symbol == k.Symbol }); i >= 0 {
			known = &d.Kernels[i]
		}
		start, end := k.LongestStart, k.LongestStart+k.Durations.Max
		if end < in.from {
			start, end = in.from, in.to // None of its runs here was timed.
		}
		child := group.child(known.Name, start, end)
		child.text("kernel.symbol", k.Symbol)
		child.text("kernel.class", k.Class.String())
		child.count("kernel.count", k.Count)
		child.number("kernel.total_ns", k.Ns)
		child.number("kernel.p50_ns", k.Durations.Quantile(0.5))
		child.flag("estimated", k.Estimated())
		exemplars = append(exemplars, child.exemplar(seriesKey{kernelMetric, d.UUID, kernelLabels(known)}, k.Ns))
	}
	return exemplars
}

func (s span) addGraphs(in *stretch) {
	if len(in.graphs) == 0 {
		return
	}
	group := s.child("graphs", in.from, in.to)
	for _, g := range in.graphs[:min(len(in.graphs), graphSpans)] {
		child := group.child(g.Name, in.from, in.to)
		child.count("graph.replays", g.Replays)
		child.count("graph.looked_into", g.LookedInto)
		child.number("graph.kernels", int64(g.Kernels))
		child.number("graph.total_ns", g.Ns)
	}
}

// byLength puts the longest range first, and so each range before those nested in it.
func byLength(a, b buckets.RangeSpan) int {
	return cmp.Or(cmp.Compare(b.End-b.Start, a.End-a.Start), cmp.Compare(a.ID, b.ID))
}

// addRanges adds the longest of the ranges whose work ran between from and to, or which lay there and had none.
func (s span) addRanges(recent []buckets.RangeSpan, from, to int64) {
	var ranges []buckets.RangeSpan
	for _, r := range recent {
		start, end := r.Start, r.End
		if r.GPU.Count > 0 {
			start, end = r.GPUStart, r.GPUEnd
		}
		if start < to && end > from {
			ranges = append(ranges, r)
		}
	}
	if len(ranges) == 0 {
		return
	}
	slices.SortFunc(ranges, byLength)
	group := s.child("ranges", from, to)
	group.number("ranges.left_out", int64(max(0, len(ranges)-rangeSpans)))
	added := map[uint64]span{}
	for _, r := range ranges[:min(len(ranges), rangeSpans)] {
		parent, ok := added[r.Parent]
		if !ok {
			parent = group
		}
		child := parent.child(r.Name, r.Start, r.End)
		child.number("range.thread", int64(r.Thread))
		child.count("range.operations", r.GPU.Count)
		child.number("range.gpu_ns", r.GPU.Ns)
		if r.GPU.Count > 0 {
			child.number("range.gpu_start_ns", r.GPUStart-r.Start)
			child.number("range.gpu_end_ns", r.GPUEnd-r.Start)
		}
		added[r.ID] = child
	}
}
