package buckets_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/gpuspan/gpuspan/activity"
	"github.com/gpuspan/gpuspan/buckets"
)

// The scene's two kernel names.
const computing, communicating = 1, 2

// randomScene returns overlapping work and gaps, from no length to an hour, with many equal times.
func randomScene(random *rand.Rand) (records []activity.Record) {
	unit := []int64{1, us, ms, 5 * ms}[random.IntN(4)]
	for range 1 + random.IntN(60) {
		r := activity.Record{Start: epoch + random.Int64N(300)*unit, Device: uint16(random.IntN(2))}
		r.End = r.Start + []int64{0, 1, 3, 10, 40}[random.IntN(5)]*unit
		if random.IntN(80) == 0 {
			r.End += 3600 * sec
		}
		switch random.IntN(7) {
		case 0, 1:
			r.Kind, r.Name = activity.Kernel, computing
		case 2:
			r.Kind, r.Name = activity.Kernel, communicating
		case 3:
			r.Kind, r.Value = activity.Copy, 100
		case 4:
			r.Kind, r.Value = activity.Memset, 10
		case 5:
			r.Kind, r.Graph = activity.Replay, 1
		default:
			r.Kind, r.Device = activity.Gap, 0
		}
		records = append(records, r)
	}
	return records
}

// naiveTimes splits a stretch by asking, between every two edges, which records cover it.
func naiveTimes(records []activity.Record, device uint16, from, to int64) (states [buckets.NumStates]int64, overlapped int64) {
	edges := []int64{from, to}
	for _, r := range records {
		edges = append(edges, min(max(r.Start, from), to), min(max(r.End, from), to))
	}
	slices.Sort(edges)
	for i, at := range edges[:len(edges)-1] {
		covers := func(kind activity.Kind, name uint32) bool {
			return slices.ContainsFunc(records, func(r activity.Record) bool {
				return r.Kind == kind && r.Name == name && r.Start <= at && at < r.End && (r.Device == device || kind == activity.Gap)
			})
		}
		state, ns := buckets.Idle, edges[i+1]-at
		switch {
		case covers(activity.Kernel, computing):
			state = buckets.Compute
		case covers(activity.Replay, 0):
			state = buckets.InGraph
		case covers(activity.Kernel, communicating):
			state = buckets.Communication
		case covers(activity.Copy, 0) || covers(activity.Memset, 0):
			state = buckets.Memory
		case covers(activity.Gap, 0):
			state = buckets.Unobserved
		}
		states[state] += ns
		if state < buckets.Communication && covers(activity.Kernel, communicating) {
			overlapped += ns
		}
	}
	return states, overlapped
}

// deliver feeds shuffled records in small batches, each followed by the best watermark that is true.
func deliver(random *rand.Rand, a *buckets.Aggregator, records []activity.Record, each func()) {
	records = slices.Clone(records)
	jitter := map[activity.Record]int64{}
	for _, r := range records {
		jitter[r] = r.Start + random.Int64N(1+(records[0].End-epoch)/4)
	}
	slices.SortFunc(records, func(x, y activity.Record) int { return int(jitter[x] - jitter[y]) })
	a.Add(&activity.Batch{Names: []string{gemm, allReduce}})
	for len(records) > 0 {
		n := 1 + random.IntN(min(5, len(records)))
		batch := slices.Clone(records[:n])
		if records = records[n:]; len(records) > 0 {
			complete := slices.MinFunc(records, func(x, y activity.Record) int { return int(x.Start - y.Start) }).Start
			batch = append(batch, activity.Record{Kind: activity.Watermark, Start: complete, End: complete})
		}
		a.Add(&activity.Batch{Records: batch})
		each()
	}
	a.Add(&activity.Batch{Ended: true})
	each()
}

func TestStatesAndBucketsMatchANaiveModel(t *testing.T) {
	for seed := range uint64(400) {
		random := rand.New(rand.NewPCG(seed, 0))
		records := randomScene(random)
		emitted := map[uint16][]buckets.Bucket{}
		a := buckets.New(buckets.Config{OnBucket: func(d uint16, b *buckets.Bucket) { emitted[d] = append(emitted[d], *b) }})
		before := map[uint16]buckets.Times{}
		deliver(random, a, records, func() {
			for _, d := range a.Snapshot().Devices {
				change := d.Times
				change.Sub(new(before[d.Index]))
				if slices.Min(slices.Concat(change.State[:], change.Idle[:], change.Unobserved[:])) < 0 {
					t.Fatalf("seed %d: a counter went back by %+v", seed, change)
				}
				before[d.Index] = d.Times
			}
		})

		s := a.Snapshot()
		for _, d := range s.Devices {
			first, last := int64(activity.MaxTime), int64(0)
			var want buckets.Total
			for _, r := range records {
				if r.Kind.IsWork() && r.Device == d.Index {
					first, last = min(first, r.Start), max(last, r.End)
					if r.Name == computing {
						want.Add(buckets.Total{Count: 1, Ns: r.End - r.Start})
					}
				}
			}
			states, overlapped := naiveTimes(records, d.Index, first, last)
			got := []any{s.Late, d.First, d.Last, d.Active.State, d.Active.Overlapped, d.Classes[activity.GEMM]}
			if diff := cmp.Diff([]any{uint64(0), first, last, states, overlapped, want}, got); diff != "" {
				t.Fatalf("seed %d, device %d (-want +got):\n%s", seed, d.Index, diff)
			}

			var merged buckets.Bucket
			for _, b := range emitted[d.Index] {
				states, _ := naiveTimes(records, d.Index, max(b.Start, first), min(b.End, s.Sealed))
				if b.Start%(10*ms) != 0 || b.End%(10*ms) != 0 || b.Times.State != states || merged.End != 0 && b.Start != merged.End {
					t.Fatalf("seed %d: bucket %+v after one that ended at %d, want states %v", seed, b, merged.End, states)
				}
				merged.Add(&b)
			}
			if merged.Times != d.Times || merged.Classes != d.Classes || merged.Copies != d.Copies || merged.Memsets != d.Memsets {
				t.Fatalf("seed %d: the buckets add up to %+v, and the totals are %+v", seed, merged, d)
			}
			if len(emitted[d.Index]) > 1000 {
				t.Fatalf("seed %d: %d buckets; long intervals should share one", seed, len(emitted[d.Index]))
			}
		}
	}
}

func TestLateWorkCountsInKernelsButNotInSealedStates(t *testing.T) {
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 1))
		j := newJob()
		j.kernel(gemm, ms)
		j.host += 3 * sec
		j.watermark()
		a := buckets.New(buckets.Config{})
		a.Add(j.batch(false))
		sealed := a.Snapshot().Devices[0].Times

		late := activity.Record{Kind: activity.Kernel, Name: 1, Start: j.gpu + random.Int64N(100*ms)}
		late.End = late.Start + random.Int64N(100*ms)
		a.Add(&activity.Batch{Records: []activity.Record{late}})
		s := a.Snapshot()
		if k := s.Devices[0].Kernels[0]; s.Late != 1 || k.Count != 2 || k.Ns != ms+late.End-late.Start || s.Devices[0].Times != sealed {
			t.Fatalf("seed %d: late %d, kernel %+v, times %+v", seed, s.Late, k, s.Devices[0].Times)
		}
	}
}

func TestACopyThatIsReportedWhenItEndsIsNotIdle(t *testing.T) {
	j := newJob()
	j.kernel(gemm, ms)
	start := j.gpu
	for j.host = start; j.host < start+sec; j.host += 100 * ms {
		j.watermark()
	}
	j.records = append(j.records, activity.Record{Kind: activity.Copy, Flags: activity.Pageable, Start: start, End: j.host})
	if s := j.snapshot(buckets.Config{}, true); s.Late != 0 || s.Devices[0].Active.State[buckets.Memory] != sec {
		t.Errorf("%d late, in %+v", s.Late, s.Devices[0].Active)
	}
}

func TestQuietTimeCountsLiveButNotInReports(t *testing.T) {
	j := newJob()
	j.kernel(gemm, ms)
	j.host = j.gpu + 3*sec
	j.watermark()
	d := j.snapshot(buckets.Config{}, false).Devices[0]
	if d.Times.Idle[buckets.HostBusy] != sec || d.Active.Wall() != ms {
		t.Errorf("live %+v, active %+v", d.Times, d.Active)
	}
}

func TestKernelsWithOneNameAreToldApartAndOneSymbolIsOneKernel(t *testing.T) {
	j := newJob()
	j.kernel("_Z4copyPf", ms)
	j.kernel("_Z4copyPd", ms)
	j.names = append(j.names, "_Z4copyPf")
	j.launch(activity.Record{Kind: activity.Kernel, Name: 3}, ms)
	if k := j.device().Kernels; len(k) != 2 || k[0].Name == k[1].Name || k[0].Count != 2 {
		t.Errorf("kernels are %+v", k)
	}
}
