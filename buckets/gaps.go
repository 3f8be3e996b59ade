package buckets

import (
	"slices"

	"github.com/gpuspan/gpuspan/activity"
)

// gap is a stretch in which work may be missing.
type gap struct {
	start, end int64
	reason     activity.Reason
}

// gapList holds the gaps that reach past the sealed moment, in order of start. They may overlap.
type gapList []gap

// maxGaps bounds the list. Past it gaps are merged, which errs towards unobserved.
const maxGaps = 256

func (l *gapList) add(g gap) {
	if g.start >= g.end {
		return
	}
	at := len(*l)
	for at > 0 && (*l)[at-1].start > g.start {
		at--
	}
	if len(*l) >= maxGaps || at > 0 && (*l)[at-1].reason == g.reason && (*l)[at-1].end >= g.start {
		neighbour := &(*l)[max(at-1, 0)]
		neighbour.start, neighbour.end = min(neighbour.start, g.start), max(neighbour.end, g.end)
		return
	}
	*l = slices.Insert(*l, at, g)
}

// at returns the gap that holds the moment, if one does, and when that answer next changes, at most limit.
func (l gapList) at(moment, limit int64) (holder *gap, change int64) {
	for i := range l {
		switch g := &l[i]; {
		case g.start > moment:
			return nil, min(g.start, limit)
		case g.end > moment:
			return g, min(g.end, limit)
		}
	}
	return nil, limit
}

func (l *gapList) dropBefore(moment int64) {
	*l = slices.DeleteFunc(*l, func(g gap) bool { return g.end <= moment })
}

func (l gapList) end() (end int64) {
	for _, g := range l {
		end = max(end, g.end)
	}
	return end
}
