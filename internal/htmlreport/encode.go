package htmlreport

import (
	"cmp"
	"encoding/binary"
	"maps"
	"math"
	"slices"

	"github.com/gpuspan/gpuspan/buckets"
	"github.com/gpuspan/gpuspan/internal/text"
	"github.com/gpuspan/gpuspan/internal/timeline"
)

// drawing is what the page draws beyond the report; data.js reads it. JavaScript's numbers cannot hold nanoseconds since
// the Unix epoch, so each process's times count from its own first moment.
type drawing struct {
	// Began is the first moment of all, in milliseconds since the Unix epoch.
	Began         int64          `json:"began"`
	BinsPerOctave int            `json:"bins_per_octave"`
	Processes     []drawnProcess `json:"processes"`
	Labels        []drawnLabel   `json:"labels"`

	labelIndexes map[drawnLabel]uint64
	// recentLabels spares hashing a label's strings for each slice.
	recentLabels map[*timeline.Label]uint64
	// columns holds the rows of all tracks, in order.
	columns []byte
}

type drawnLabel struct {
	timeline.Label
	// Kernel is a kernel's name in the report.
	Kernel string `json:"kernel,omitempty"`
}

type drawnProcess struct {
	ID string `json:"id"`
	// Offset is the time from the first moment of all to that of the process.
	Offset int64 `json:"offset"`
	End    int64 `json:"end"`
	// GPUs is in the order of the process's entries in the report.
	GPUs   []drawnGPU   `json:"gpus"`
	Tracks []drawnTrack `json:"tracks"`
	// Shown is how many of all the Slices the tracks hold. Those that end before From are left out, if it is set. So
	// are the Crowded ones, which overlap more others than a track has rows.
	Slices  int   `json:"slices"`
	Shown   int   `json:"shown"`
	Crowded int   `json:"crowded"`
	From    int64 `json:"from,omitempty"`
}

type drawnGPU struct {
	Device uint16 `json:"device"`
	Split  struct {
		Start int64        `json:"start"`
		Width int64        `json:"width"`
		Bins  []stateTimes `json:"bins"`
	} `json:"split"`
	// Steps has the slowest of each StepGroup steps.
	Steps     []step `json:"steps"`
	StepGroup int    `json:"step_group"`
	// Histograms is in the order of the report's kernels.
	Histograms []drawnHistogram `json:"histograms"`
}

// drawnHistogram is the bins of a buckets.Histogram.
type drawnHistogram struct {
	Offset int32    `json:"offset"`
	Counts []uint64 `json:"counts,omitempty"`
}

type drawnTrack struct {
	Kind   string  `json:"kind"`
	Name   string  `json:"name"`
	Device *uint16 `json:"device,omitempty"`
	// Rows has the number of slices in each row.
	Rows []int `json:"rows"`
}

// draw lays out what was collected of the processes that used a GPU, and uses it up.
func (c *collector) draw(snapshots []*buckets.Snapshot) *drawing {
	c.trim()
	d := &drawing{
		BinsPerOctave: 1 << buckets.HistogramScale,
		Processes:     []drawnProcess{}, Labels: []drawnLabel{}, labelIndexes: map[drawnLabel]uint64{},
	}
	began := int64(math.MaxInt64)
	for _, s := range snapshots {
		if len(s.Devices) > 0 {
			drawn := d.process(c.processes[s.Process.ID], s)
			began = min(began, drawn.Offset)
			d.Processes = append(d.Processes, drawn)
		}
	}
	for i := range d.Processes {
		d.Processes[i].Offset -= began
	}
	d.Began = began / 1e6
	return d
}

func (d *drawing) process(p *process, s *buckets.Snapshot) drawnProcess {
	origin, end := p.extent(s)
	d.recentLabels = map[*timeline.Label]uint64{}
	drawn := drawnProcess{ID: p.ID, Offset: origin, End: end - origin, Tracks: []drawnTrack{}, Slices: p.seen, From: max(0, p.from-origin)}
	// The aggregator may have changed a kernel's name, to keep it distinct.
	kernelNames := map[string]string{}
	for i := range s.Devices {
		gpu := cmp.Or(p.devices[s.Devices[i].Index], &device{}).draw(origin)
		gpu.Device = s.Devices[i].Index
		for _, k := range s.Devices[i].Kernels {
			kernelNames[text.Printable(k.Symbol)] = k.Name
			gpu.Histograms = append(gpu.Histograms, drawnHistogram{k.Durations.Offset, k.Durations.Counts})
		}
		drawn.GPUs = append(drawn.GPUs, gpu)
	}
	for _, t := range slices.SortedFunc(maps.Keys(p.tracks), compareTracks) {
		track := drawnTrack{Kind: t.Kind.String(), Name: t.Name()}
		if t.Kind.OnDevice() {
			track.Device = &t.Device
		}
		for _, row := range intoRows(p.tracks[t]) {
			d.appendRow(row, origin, kernelNames)
			track.Rows = append(track.Rows, len(row))
			drawn.Shown += len(row)
		}
		delete(p.tracks, t)
		drawn.Tracks = append(drawn.Tracks, track)
	}
	drawn.Crowded = p.kept - drawn.Shown
	return drawn
}

func compareTracks(a, b timeline.Track) int {
	return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Device, b.Device), cmp.Compare(a.Lane, b.Lane))
}

// extent returns the first and the last moment of the process's activity.
func (p *process) extent(s *buckets.Snapshot) (first, last int64) {
	first = math.MaxInt64
	for i := range s.Devices {
		if d := &s.Devices[i]; d.Last > 0 {
			first, last = min(first, d.First), max(last, d.Last)
		}
	}
	for _, all := range p.tracks {
		for i := range all {
			first, last = min(first, all[i].Start), max(last, all[i].End)
		}
	}
	return min(first, last), last
}

func (d *device) draw(origin int64) drawnGPU {
	gpu := drawnGPU{Steps: append([]step{}, d.steps.slowest...), StepGroup: 1 << d.steps.shift}
	gpu.Split.Start, gpu.Split.Width = d.split.start-origin, max(d.split.width, 1)
	gpu.Split.Bins = append([]stateTimes{}, d.split.bins...)
	for i := range gpu.Steps {
		gpu.Steps[i].Start -= origin
		gpu.Steps[i].End -= origin
	}
	return gpu
}

// intoRows drops the slices that fit no row.
func intoRows(all []timeline.Slice) [][]*timeline.Slice {
	slices.SortFunc(all, timeline.Compare)
	var layout timeline.Rows
	var rows [][]*timeline.Slice
	for i := range all {
		if row, ok := layout.Place(&all[i]); ok {
			if row == len(rows) {
				rows = append(rows, nil)
			}
			rows[row] = append(rows[row], &all[i])
		}
	}
	return rows
}

// appendRow writes five columns of varints: the time since the end of the slice before, the duration, the label, the
// value, and the rise in correlation. Like values lie together, and so compress well.
func (d *drawing) appendRow(row []*timeline.Slice, origin int64, kernelNames map[string]string) {
	for _, column := range []func(s, before *timeline.Slice) uint64{
		func(s, before *timeline.Slice) uint64 { return uint64(s.Start - before.End) },
		func(s, _ *timeline.Slice) uint64 { return uint64(s.End - s.Start) },
		func(s, _ *timeline.Slice) uint64 { return d.labelIndex(s.Label, kernelNames) },
		func(s, _ *timeline.Slice) uint64 { return s.Value },
		func(s, before *timeline.Slice) uint64 { return uint64(s.Correlation - before.Correlation) },
	} {
		before := &timeline.Slice{End: origin}
		for _, s := range row {
			d.columns = binary.AppendUvarint(d.columns, column(s, before))
			before = s
		}
	}
}

func (d *drawing) labelIndex(of *timeline.Label, kernelNames map[string]string) uint64 {
	if index, ok := d.recentLabels[of]; ok {
		return index
	}
	label := drawnLabel{Label: *of}
	if of.Symbol != "" {
		label.Kernel = kernelNames[of.Symbol]
		label.Name = text.Printable(label.Kernel)
	}
	index, ok := d.labelIndexes[label]
	if !ok {
		index = uint64(len(d.Labels))
		d.labelIndexes[label] = index
		d.Labels = append(d.Labels, label)
	}
	d.recentLabels[of] = index
	return index
}
