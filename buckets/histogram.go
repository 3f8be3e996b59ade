package buckets

import (
	"math"
	"slices"
)

// HistogramScale is the scale of every Histogram, in OpenTelemetry's sense: each bin is 2^(1/8), or 9%, wider than the
// one before.
const HistogramScale = 3

const binsPerOctave = 1 << HistogramScale

// Histogram is an exponential histogram of durations. Counts[i] counts those above 2^((Offset+i)/8) seconds, up to and
// including the next such bound. The zero value is empty.
type Histogram struct {
	Count uint64
	// Sum, Min and Max are nanoseconds.
	Sum, Min, Max int64
	// Zeros counts durations of zero, which fit no bin.
	Zeros  uint64
	Offset int32
	Counts []uint64
}

// Observe adds a duration, which is not negative.
func (h *Histogram) Observe(ns int64) {
	if h.Count == 0 || ns < h.Min {
		h.Min = ns
	}
	h.Max = max(h.Max, ns)
	h.Count++
	h.Sum += ns
	if ns == 0 {
		h.Zeros++
		return
	}
	bin := binOf(ns)
	if uint32(bin-h.Offset) >= uint32(len(h.Counts)) {
		h.cover(bin)
	}
	h.Counts[bin-h.Offset]++
}

// Add merges o into h.
func (h *Histogram) Add(o *Histogram) {
	if o.Count == 0 {
		return
	}
	if h.Count == 0 || o.Min < h.Min {
		h.Min = o.Min
	}
	h.Max = max(h.Max, o.Max)
	h.Count += o.Count
	h.Sum += o.Sum
	h.Zeros += o.Zeros
	for i, n := range o.Counts {
		bin := o.Offset + int32(i)
		h.cover(bin)
		h.Counts[bin-h.Offset] += n
	}
}

// Quantile returns the duration that the share q of all durations does not exceed, to within 5%.
func (h *Histogram) Quantile(q float64) int64 {
	rank := max(1, uint64(math.Ceil(q*float64(h.Count))))
	seen := h.Zeros
	if seen >= rank {
		return 0
	}
	for i, n := range h.Counts {
		if seen += n; seen >= rank {
			middle := math.Exp2((float64(h.Offset)+float64(i)+0.5)/binsPerOctave) * 1e9
			return min(max(int64(middle), h.Min), h.Max)
		}
	}
	return h.Max
}

func (h Histogram) clone() Histogram {
	h.Counts = slices.Clone(h.Counts)
	return h
}

// cover grows Counts until it holds the bin.
func (h *Histogram) cover(bin int32) {
	switch end := h.Offset + int32(len(h.Counts)); {
	case len(h.Counts) == 0:
		h.Offset, h.Counts = bin, make([]uint64, 1, binsPerOctave)
	case bin < h.Offset:
		h.Counts = slices.Insert(h.Counts, 0, make([]uint64, h.Offset-bin)...)
		h.Offset = bin
	case bin >= end:
		h.Counts = append(h.Counts, make([]uint64, bin-end+1)...)
	}
}

const (
	mantissaBits = 52
	guessBits    = 6
)

// binOf avoids a logarithm, which would cost as much as the rest of a record: the float's exponent gives the octave,
// and the top of its mantissa gives the bin within it, or the one before.
func binOf(ns int64) int32 {
	// One less in the last place puts an exact bound into the bin below it.
	bits := math.Float64bits(float64(ns)/1e9) - 1
	mantissa := bits & (1<<mantissaBits - 1)
	guess := &binGuesses[mantissa>>(mantissaBits-guessBits)]
	bin := (int32(bits>>mantissaBits)-1023)*binsPerOctave + guess.bin
	if mantissa >= guess.next {
		bin++
	}
	return bin
}

var binGuesses = func() (table [1 << guessBits]struct {
	bin  int32
	next uint64
}) {
	for i := range table {
		bin := math.Floor(math.Log2(1+float64(i)/float64(len(table))) * binsPerOctave)
		table[i].bin = int32(bin)
		table[i].next = uint64((math.Exp2((bin+1)/binsPerOctave) - 1) * (1 << mantissaBits))
	}
	return table
}()
