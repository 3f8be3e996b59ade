package htmlreport

import (
	"maps"
	"math"
	"slices"

	"github.com/gpuspan/gpuspan/buckets"
	"github.com/gpuspan/gpuspan/internal/timeline"
)

// limits bound the collector's memory, and the size of the page.
type limits struct {
	slices int
	// points bounds each series of a device. It is halved, down to fewestPoints, as devices exceed allPoints together.
	points, allPoints int
}

var defaultLimits = limits{slices: 2_000_000, points: 4096, allPoints: 1 << 18}

const fewestPoints = 256

// collector keeps what the page draws, in bounded memory. Past its limit of slices it keeps the end of each process's
// timeline: that is past warm-up, and it is where a hang is.
type collector struct {
	limits
	kept      int
	processes map[string]*process
	devices   []*device
}

type process struct {
	*timeline.Process
	tracks  map[timeline.Track][]timeline.Slice
	devices map[uint16]*device
	// seen counts all slices. Those that end at or after from are kept.
	seen, kept int
	from       int64
}

type device struct {
	split split
	steps steps
}

func (c *collector) view() timeline.View {
	return timeline.View{
		OnSlice:     c.add,
		BucketWidth: narrowestBin,
		OnBucket: func(p *timeline.Process, index uint16, b *buckets.Bucket) {
			d := c.device(p, index)
			d.split.add(b, c.points)
		},
		OnStep: func(p *timeline.Process, index uint16, s buckets.Step) {
			d := c.device(p, index)
			d.steps.add(&s, c.points)
		},
	}
}

func (c *collector) process(of *timeline.Process) *process {
	p := c.processes[of.ID]
	if p == nil {
		p = &process{Process: of, tracks: map[timeline.Track][]timeline.Slice{}, devices: map[uint16]*device{}}
		c.processes[of.ID] = p
	}
	return p
}

func (c *collector) device(of *timeline.Process, index uint16) *device {
	p := c.process(of)
	if d := p.devices[index]; d != nil {
		return d
	}
	p.devices[index] = &device{}
	c.devices = append(c.devices, p.devices[index])
	if len(c.devices)*c.points > c.allPoints && c.points > fewestPoints {
		c.points /= 2
		for _, d := range c.devices {
			if len(d.split.bins) > c.points {
				d.split.halve()
			}
			if len(d.steps.slowest) > c.points {
				d.steps.halve()
			}
		}
	}
	return p.devices[index]
}

func (c *collector) add(of *timeline.Process, t timeline.Track, s timeline.Slice) error {
	p := c.process(of)
	p.seen++
	if s.End < p.from {
		return nil
	}
	p.tracks[t] = append(p.tracks[t], s)
	p.kept++
	// Trimming costs a pass over everything, so it waits for some excess.
	if c.kept++; c.kept > c.slices+c.slices/2 {
		c.trim()
	}
	return nil
}

// trim comes back within the limit. Processes below an equal share keep all, and leave the rest of theirs to the others.
func (c *collector) trim() {
	byKept := slices.SortedFunc(maps.Values(c.processes), func(a, b *process) int { return a.kept - b.kept })
	c.kept = 0
	share := math.MaxInt
	for i, p := range byKept {
		if equal := (c.slices - c.kept) / (len(byKept) - i); share == math.MaxInt && p.kept > equal {
			share = equal
		}
		p.keepLast(share)
		c.kept += p.kept
	}
}

// keepLast keeps at most the n slices that end last.
func (p *process) keepLast(n int) {
	if p.kept <= n {
		return
	}
	ends := make([]int64, 0, p.kept)
	for _, all := range p.tracks {
		for i := range all {
			ends = append(ends, all[i].End)
		}
	}
	slices.Sort(ends)
	p.from, p.kept = ends[len(ends)-n-1]+1, 0
	for t, all := range p.tracks {
		late := slices.DeleteFunc(all, func(s timeline.Slice) bool { return s.End < p.from })
		switch {
		case len(late) == 0:
			delete(p.tracks, t)
		case len(late) < cap(late)/2:
			p.tracks[t] = slices.Clone(late)
		default:
			p.tracks[t] = late
		}
		p.kept += len(late)
	}
}
