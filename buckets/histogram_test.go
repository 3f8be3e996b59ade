package buckets_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/gpuspan/gpuspan/buckets"
)

func TestHistogramBinsAreOpenTelemetrys(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	durations := []int64{1, sec - 1, sec, sec + 1, sec / 2, 4 * sec}
	for range 20000 {
		durations = append(durations, int64(math.Exp2(random.Float64()*42)))
	}
	for _, ns := range durations {
		var h buckets.Histogram
		h.Observe(ns)
		if want := int32(math.Ceil(math.Log2(float64(ns)/1e9)*8)) - 1; h.Offset != want {
			t.Fatalf("%d ns fell in bin %d, want %d", ns, h.Offset, want)
		}
	}
}

func TestHistogramsMergeAndGiveQuantiles(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	var whole, merged buckets.Histogram
	var parts [3]buckets.Histogram
	var all []int64
	for i := range 3000 {
		ns := int64(math.Exp2(random.Float64()*30)) - 1
		all = append(all, ns)
		whole.Observe(ns)
		parts[i%3].Observe(ns)
	}
	for i := range parts {
		merged.Add(&parts[i])
	}
	if diff := cmp.Diff(whole, merged); diff != "" {
		t.Error(diff)
	}
	slices.Sort(all)
	for _, q := range []float64{0.01, 0.5, 0.99, 1} {
		if got, want := whole.Quantile(q), all[int(q*3000)-1]; math.Abs(float64(got-want)) > 0.05*float64(want) {
			t.Errorf("quantile %v is %d, want about %d", q, got, want)
		}
	}
}
