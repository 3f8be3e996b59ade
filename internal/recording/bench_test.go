package recording

import (
	"bytes"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/gpuspan/gpuspan/activity"
)

// liveBatch is a twentieth of a second of a loop that launches 250,000 kernels a second, with noisy times.
func liveBatch() *activity.Batch {
	random := rand.New(rand.NewPCG(1, 2))
	b := &activity.Batch{Process: &activity.Process{ID: "live"}}
	host := int64(1_800_000_000e9)
	for run := range 50 {
		var kernels []activity.Record
		for i := range 250 {
			n := uint32(run*250 + i)
			name := 1 + n%433*7%60
			host += 3500 + random.Int64N(1000)
			b.Records = append(b.Records, activity.Record{
				Kind: activity.Call, Start: host, End: host + 2000 + random.Int64N(500), Lane: 4242, Correlation: 3 * n,
			})
			start := host + 6000 + random.Int64N(300)
			kernels = append(kernels, activity.Record{
				Kind: activity.Kernel, Start: start, End: start + 1000 + int64(name)*32 + 32*random.Int64N(8),
				Name: name, Lane: 7, Correlation: 3 * n,
			})
		}
		b.Records = append(b.Records, kernels...)
	}
	b.Records = append(b.Records, activity.Record{Kind: activity.Watermark, Start: host, End: host})
	return b
}

func liveWriter(t testing.TB, out io.Writer) (*Writer, *activity.Batch) {
	t.Helper()
	w, err := NewWriter(out)
	must(t, err)
	batch := liveBatch()
	must(t, w.Write(&activity.Batch{Process: batch.Process, Names: make([]string, 60)}))
	return w, batch
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func BenchmarkWrite(b *testing.B) {
	w, batch := liveWriter(b, io.Discard)
	b.ReportAllocs()
	for b.Loop() {
		must(b, w.Write(batch))
	}
	b.ReportMetric(float64(b.Elapsed())/float64(b.N*len(batch.Records)), "ns/record")
}

func BenchmarkRead(b *testing.B) {
	const batches = 20
	var file bytes.Buffer
	w, batch := liveWriter(b, &file)
	for range batches {
		must(b, w.Write(batch))
	}
	must(b, w.Close())
	for b.Loop() {
		r, err := NewReader(bytes.NewReader(file.Bytes()))
		must(b, err)
		for got := new(activity.Batch); !got.Ended; {
			must(b, r.Next(got))
		}
	}
	records := float64(batches * len(batch.Records))
	b.ReportMetric(float64(b.Elapsed())/float64(b.N)/records, "ns/record")
	b.ReportMetric(float64(file.Len())/records, "bytes/record")
}
