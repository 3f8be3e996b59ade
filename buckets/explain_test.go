package buckets_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/gpuspan/gpuspan/activity"
	"github.com/gpuspan/gpuspan/buckets"
)

func TestIdleTimeGoesToItsCause(t *testing.T) {
	for cause, turn := range map[buckets.Cause]func(*job){
		buckets.LaunchBound:  func(j *job) { j.host += 10 * us; j.kernel(add, 2*us) },
		buckets.HostBusy:     func(j *job) { j.host += 80 * ms; j.upload(ms); j.sync(); j.watermark() },
		buckets.AfterSync:    func(j *job) { j.kernel(gemm, ms); j.sync(); j.host += 400 * us; j.watermark() },
		buckets.Queued:       func(j *job) { j.kernel(gemm, ms) },
		buckets.UnknownCause: func(j *job) { j.run(activity.Record{Kind: activity.Memset}, ms) },
	} {
		j := newJob()
		for range 50 {
			turn(j)
		}
		d := j.device()
		if d.Active.State[buckets.Idle] == 0 || d.Active.Idle[cause] != d.Active.State[buckets.Idle] || d.Gaps[cause] != 49 {
			t.Errorf("%v: idle %v in gaps %v", cause, d.Active.Idle, d.Gaps)
		}
		if (cause == buckets.HostBusy) != (d.BeforeUpload.Ns == d.Active.State[buckets.Idle]) {
			t.Errorf("%v: %+v before uploads", cause, d.BeforeUpload)
		}
	}
}

func TestRangesGetTheWorkLaunchedInsideThem(t *testing.T) {
	j := newJob()
	j.kernel(add, 5*ms)
	j.push("step #", 8)
	j.push("forward", 0)
	j.kernel(gemm, 10*ms)
	j.pop()
	j.push("backward", 0)
	j.thread = 2
	j.kernel(gemm, 20*ms)
	j.push("hook", 0)
	j.kernel(allReduce, 3*ms)
	j.pop()
	j.thread = 1
	j.pop()
	j.pop()
	j.kernel(add, 5*ms)

	spans := map[string]buckets.RangeSpan{}
	s := j.snapshot(buckets.Config{OnRange: func(r buckets.RangeSpan) { spans[r.Name] = r }}, true)
	got := map[string]int64{}
	for _, r := range s.Ranges {
		got[r.Name] = r.GPU.Ns
	}
	if diff := cmp.Diff(map[string]int64{"step #": 33 * ms, "forward": 10 * ms, "backward": 23 * ms, "hook": 3 * ms}, got); diff != "" {
		t.Error(diff)
	}
	if step := spans["step 7"]; spans["backward"].Parent != step.ID || step.GPU.Count != 3 || step.GPUStart < step.End {
		t.Errorf("spans are %+v", spans)
	}
}

func TestThreadsWithRangesOfTheirOwnDoNotShareThoughNeverClosed(t *testing.T) {
	j := newJob()
	for j.thread = 1; j.thread <= 2; j.thread++ {
		j.push([]string{"", "first", "second"}[j.thread], 0)
	}
	j.thread = 1
	j.kernel(gemm, ms)
	j.thread = 2
	j.kernel(gemm, 2*ms)
	spans := 0
	r := j.snapshot(buckets.Config{OnRange: func(buckets.RangeSpan) { spans++ }}, true).Ranges
	if spans != 2 || r[0].Name != "second" || r[0].GPU.Ns != 2*ms || r[1].GPU.Ns != ms {
		t.Errorf("ranges are %+v", r)
	}
}

// replay launches a graph of 800 µs of compute and 200 µs of communication.
func (j *job) replay(id uint32, lookInside bool) {
	j.call(activity.Launch, j.host+launchCost)
	if lookInside {
		j.run(activity.Record{Kind: activity.Kernel, Graph: id, Name: j.name(gemm)}, 400*us)
		j.run(activity.Record{Kind: activity.Kernel, Graph: id, Name: j.name(gemm)}, 400*us)
		j.run(activity.Record{Kind: activity.Kernel, Graph: id, Name: j.name(allReduce)}, 200*us)
	} else {
		j.run(activity.Record{Kind: activity.Replay, Graph: id}, ms)
	}
	j.sync()
	j.watermark()
}

func TestWholeReplaysAreScaledFromThoseLookedInto(t *testing.T) {
	names := map[string]bool{}
	for _, id := range []uint32{3, 77} {
		j := newJob()
		for i := range 1000 {
			j.replay(id, i%100 == 40)
			if i < 7 {
				j.replay(1000, false)
			}
		}
		d := j.device()
		names[d.Graphs[0].Name] = true
		want := []buckets.Graph{
			{Name: d.Graphs[0].Name, Kernels: 3, Replays: 1000, LookedInto: 10, Ns: 1000*ms + 20*kernelGap},
			{Name: buckets.UnattributedGraph, Replays: 7, Ns: 7 * ms},
		}
		if diff := cmp.Diff(want, d.Graphs); diff != "" {
			t.Error(diff)
		}
		if k := kernelNamed(d, gemm); k.Count != 2000 || k.EstimatedCount != 1980 || (k.Ns+us/2)/us != 800_000 {
			t.Errorf("the kernel is %+v", k)
		}
		if (d.GraphCompute+us)/ms != 792 || (d.GraphCommunication+us)/ms != 198 || d.Active.State[buckets.InGraph] != 997*ms {
			t.Errorf("%d + %d of %d", d.GraphCompute, d.GraphCommunication, d.Active.State[buckets.InGraph])
		}
	}
	if len(names) != 1 {
		t.Errorf("one graph has the names %v", names)
	}
}

func TestOneStretchedLookIsNotScaledUp(t *testing.T) {
	for _, stretched := range []int{0, 5} {
		j := newJob()
		for i := range 1000 {
			if j.replay(1, i < 10); i == stretched {
				last := &j.records[len(j.records)-3]
				last.End += 20 * ms
				j.host, j.gpu = j.host+20*ms, last.End
			}
		}
		if k := kernelNamed(j.device(), allReduce); (k.EstimatedNs+us)/ms != 198 || k.Durations.Max < 20*ms {
			t.Errorf("look %d stretched: %+v", stretched, k)
		}
	}
}

func TestEndlessNewGraphsKeepExactReplayCounts(t *testing.T) {
	j := newJob()
	for id := range uint32(10000) {
		j.replay(id+1, id%2 == 0)
		j.replay(id+1, false)
	}
	var replays uint64
	for _, g := range j.device().Graphs {
		replays += g.Replays
	}
	if replays != 20000 {
		t.Errorf("%d replays", replays)
	}
}

// hang launches a collective that does not finish, and has the shim give up on it after 30 s.
func (j *job) hang() {
	j.call(activity.Launch, j.host+launchCost)
	j.host += 30 * sec
	j.records = append(j.records, activity.Record{
		Kind: activity.Kernel, Name: j.name(allReduce), End: j.host, Correlation: j.correlation,
		Flags: activity.Unfinished | activity.Overdue, Value: uint64(30 * sec),
	})
	j.watermark()
}

func TestAStallIsNamedNeverIdleAndClears(t *testing.T) {
	for name, recover := range map[string]func(*job){
		"work": func(j *job) { j.kernel(add, us) },
		"wait": func(j *job) { j.sync(); j.host += 5 * sec; j.kernel(add, us) },
	} {
		j := newJob()
		j.kernel(gemm, ms)
		j.hang()
		j.host += 30 * sec
		j.watermark()
		d := j.snapshot(buckets.Config{}, false).Devices[0]
		stall := d.Stalls[0]
		if !stall.Ongoing || stall.Stuck != kernelNamed(&d, allReduce).Name || stall.LastFinished != gemm ||
			d.Active.State[buckets.Idle] != 0 || d.Active.Unobserved[activity.Stalled] < 59*sec ||
			d.CollectivesStarted != 1 || d.CollectivesFinished != 0 {
			t.Errorf("during the stall: %+v", d)
		}

		recover(j)
		d = *j.device()
		stall = d.Stalls[0]
		if stall.Ongoing || (stall.End-stall.Start+sec/2)/sec != 60 || d.StallCount != 1 || d.CollectivesFinished != 1 {
			t.Errorf("after %s: %+v", name, d)
		}
	}
}

func TestALongQueueIsNoStall(t *testing.T) {
	j := newJob()
	for range 299 {
		j.kernel(gemm, 100*ms)
	}
	j.hang()
	j.host += 40 * sec
	j.watermark()
	if d := j.device(); d.StallCount != 0 || d.Active.State[buckets.Idle] != 0 || d.Untimed != 1 {
		t.Errorf("%d stalls in %+v", d.StallCount, d.Active)
	}
}

func TestTimeIsSealedWhileADeepQueueHoldsTheWatermarkBack(t *testing.T) {
	j := newJob()
	for range 100 {
		j.kernel(gemm, 100*ms)
	}
	j.records = append(j.records, activity.Record{Kind: activity.Watermark, Start: epoch, End: j.gpu})
	if times := j.snapshot(buckets.Config{}, false).Devices[0].Times; times.State[buckets.Compute] < 9*sec || times.State[buckets.Idle] != 0 {
		t.Errorf("sealed %+v", times)
	}
}
