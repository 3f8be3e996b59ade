package browsertest

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/gpuspan/gpuspan/activity"
	"github.com/gpuspan/gpuspan/internal/recording"
)

const (
	us, ms = 1_000, 1_000_000
	// t0 has more digits than a JavaScript number keeps.
	t0 = 1_800_000_000_000_000_001
)

// record writes batches to a recording, and returns its path.
func record(tb testing.TB, batches ...activity.Batch) string {
	tb.Helper()
	must := func(err error) {
		tb.Helper()
		if err != nil {
			tb.Fatal(err)
		}
	}
	file, err := os.Create(filepath.Join(tb.TempDir(), "job.gpuspan"))
	must(err)
	w, err := recording.NewWriter(file)
	must(err)
	for i := range batches {
		must(w.Write(&batches[i]))
	}
	must(w.Close())
	must(file.Close())
	return file.Name()
}

// process returns the only batch of a process.
func process(names []string, records ...activity.Record) activity.Batch {
	return activity.Batch{
		Process: &activity.Process{ID: "only", PID: 42, Command: "python", Started: t0},
		Devices: []activity.Device{{UUID: "GPU-0", Model: "H100"}}, Names: names, Records: records, Ended: true,
	}
}

// A step of a job has this many kernels, and about twice as many records.
const kernelsPerStep = 100

// job simulates data-parallel training: each step loads data, computes and all-reduces. The last rank's GPU is slower
// than the others', and every 40th step waits long for its data.
func job(ranks, steps int) []activity.Batch {
	names := []string{"step #", "ncclDevKernel_AllReduce_Sum_f32_RING_LL", "ampere_sgemm_128x64_nn", "softmax_warp_forward", "layer_norm_kernel"}
	const stepName, allReduce, firstKernel = 1, 2, 3
	random := rand.New(rand.NewPCG(1, 2))
	batches := make([]activity.Batch, ranks)
	for rank := range batches {
		batches[rank] = process(names)
		batches[rank].Process = &activity.Process{
			ID: fmt.Sprint("rank", rank), PID: 100 + rank, Host: fmt.Sprint("node", rank), Command: "python", Started: t0,
			Rank: new(rank), WorldSize: ranks,
		}
	}
	start, correlation := int64(t0), uint32(0)
	for step := range steps {
		loaded := start + 2*ms
		if step%40 == 39 {
			loaded += 30 * ms
		}
		end := loaded + 16*ms
		for rank := range batches {
			host, gpu := loaded, loaded
			add := func(r activity.Record) { batches[rank].Records = append(batches[rank].Records, r) }
			launch := func(r activity.Record, ns int64) {
				correlation++
				add(activity.Record{Kind: activity.Call, Start: host, End: host + 4*us, Lane: 1, Correlation: correlation})
				host += 10 * us
				r.Start, r.Correlation = max(gpu+us, host), correlation
				r.End = min(r.Start+ns, end)
				gpu = r.End
				add(r)
			}
			add(activity.Record{Kind: activity.RangeBegin, Start: start, End: start, Name: stepName, Value: uint64(step) + 1, Lane: 1, Correlation: 1})
			launch(activity.Record{Kind: activity.Copy, Value: 4 << 20, Lane: 7}, 200*us)
			for i := range uint32(kernelsPerStep - 1) {
				ns := []int64{200 * us, 30 * us, 10 * us}[i%3]
				if rank > 0 && rank == ranks-1 {
					ns += ns / 2
				}
				launch(activity.Record{Kind: activity.Kernel, Name: firstKernel + i%3, Lane: 7}, ns+random.Int64N(ns/4))
			}
			launch(activity.Record{Kind: activity.Kernel, Name: allReduce, Lane: 20}, end-gpu)
			add(activity.Record{Kind: activity.Call, Detail: uint8(activity.Synchronize), Start: host, End: end, Lane: 1})
			add(activity.Record{Kind: activity.RangeEnd, Start: end, End: end, Lane: 1, Correlation: 1})
		}
		start = end + us
	}
	return batches
}
