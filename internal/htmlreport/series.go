package htmlreport

import (
	"math/bits"
	"time"

	"github.com/gpuspan/gpuspan/buckets"
)

// narrowestBin is fine enough for a trace of a few steps.
const narrowestBin = 100 * time.Microsecond

type stateTimes = [buckets.NumStates]int64

// split is a device's buckets, merged into bins that double in width whenever there would be too many.
type split struct {
	start, width int64
	bins         []stateTimes
}

func (s *split) halve() {
	s.bins = mergePairs(s.bins, addStates)
	s.width *= 2
}

func (s *split) add(b *buckets.Bucket, maxPoints int) {
	if s.width == 0 {
		s.start, s.width = b.Start, int64(narrowestBin)
	}
	for (b.End-1-s.start)/s.width >= int64(maxPoints) {
		s.halve()
	}
	// All parts of a long bucket are alike, so each bin takes its share of what is left.
	left := b.Times.State
	for at := b.Start; at < b.End; {
		bin := int((at - s.start) / s.width)
		end := min(s.start+int64(bin+1)*s.width, b.End)
		for len(s.bins) <= bin {
			s.bins = append(s.bins, stateTimes{})
		}
		for state, ns := range left {
			high, low := bits.Mul64(uint64(ns), uint64(end-at))
			part, _ := bits.Div64(high, low, uint64(b.End-at))
			s.bins[bin][state] += int64(part)
			left[state] -= int64(part)
		}
		at = end
	}
}

func addStates(a, b stateTimes) stateTimes {
	for i := range a {
		a[i] += b[i]
	}
	return a
}

// steps is a device's steps. When there are too many it is the slowest of each group, so that no spike is lost.
type steps struct {
	// A group is 1<<shift steps.
	shift   int
	count   int
	slowest []step
}

// step is the part of a buckets.Step that the page shows.
type step struct {
	Number uint64     `json:"number"`
	Start  int64      `json:"start"`
	End    int64      `json:"end"`
	Times  stateTimes `json:"times"`
	WarmUp bool       `json:"warm_up,omitempty"`
	Slow   bool       `json:"slow,omitempty"`
}

func (s *steps) halve() {
	s.slowest = mergePairs(s.slowest, slower)
	s.shift++
}

func (s *steps) add(ended *buckets.Step, maxPoints int) {
	if s.count>>s.shift >= maxPoints {
		s.halve()
	}
	next := step{ended.Number, ended.Start, ended.End, ended.Times.State, ended.WarmUp, ended.Slow}
	if group := s.count >> s.shift; group < len(s.slowest) {
		s.slowest[group] = slower(s.slowest[group], next)
	} else {
		s.slowest = append(s.slowest, next)
	}
	s.count++
}

func slower(a, b step) step {
	if b.End-b.Start > a.End-a.Start {
		return b
	}
	return a
}

// mergePairs returns a list of half the length.
func mergePairs[T any](list []T, merge func(a, b T) T) []T {
	merged := make([]T, (len(list)+1)/2)
	for i, item := range list {
		if i%2 == 1 {
			item = merge(merged[i/2], item)
		}
		merged[i/2] = item
	}
	return merged
}
