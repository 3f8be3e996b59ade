// Package timeline turns activity into named slices of time on tracks, for the views that draw it. GPU work, host calls
// and gaps come from the records. Steps, ranges and stalls come from package buckets, so they match every other view.
package timeline

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/gpuspan/gpuspan/activity"
	"github.com/gpuspan/gpuspan/internal/text"
)

// Slice is one thing that took time. Times are nanoseconds since the Unix epoch.
type Slice struct {
	Start, End int64
	Label      *Label
	// Value is what Label.Unit says.
	Value uint64
	// Correlation is shared by a host call and the GPU work that it launched. Zero is none.
	Correlation uint32
}

// Compare orders slices by start, and an enclosing slice before those inside it.
func Compare(a, b Slice) int { return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(b.End, a.End)) }

// Label says what a slice is. Its strings are printable.
type Label struct {
	Name string `json:"name"`
	// Category is a kernel's class, or one of the constants below.
	Category string `json:"category"`
	// Symbol is set for kernels.
	Symbol string `json:"symbol,omitempty"`
	// Note qualifies the slice, such as "pageable memory".
	Note string `json:"note,omitempty"`
	// Unit names the slice's Value, or is empty when it has none.
	Unit string `json:"unit,omitempty"`
}

// The categories of slices that are not kernels.
const (
	CategoryMemory     = "memory"
	CategoryGraph      = "graph"
	CategoryLaunch     = "launch"
	CategoryWait       = "wait"
	CategoryAllocation = "allocation"
	CategoryRange      = "range"
	CategoryStep       = "step"
	CategoryWarmUp     = "warm_up"
	CategorySlowStep   = "slow_step"
	CategoryUnobserved = "unobserved"
)

// Track is a line of one process's timeline. Its slices may overlap.
type Track struct {
	Kind TrackKind
	// Device is set where Kind.OnDevice.
	Device uint16
	// Lane is a stream or a thread.
	Lane uint32
}

// TrackKind is what a track holds.
type TrackKind uint8

// The kinds of track.
const (
	Steps TrackKind = iota
	Stalls
	Stream
	Ranges
	Calls
	Gaps
)

// OnDevice reports whether tracks of this kind belong to one GPU, and not to the whole process.
func (k TrackKind) OnDevice() bool { return k <= Stream }

func (k TrackKind) String() string {
	return [...]string{"steps", "stalls", "stream", "ranges", "calls", "gaps"}[k]
}

// Name returns the track's heading.
func (t Track) Name() string {
	switch t.Kind {
	case Stream:
		return fmt.Sprintf("Stream %d", t.Lane)
	case Ranges:
		return fmt.Sprintf("Ranges, thread %d", t.Lane)
	case Calls:
		return fmt.Sprintf("Calls, thread %d", t.Lane)
	default:
		return [...]string{Steps: "Steps", Stalls: "Stalls", Gaps: "Unobserved"}[t.Kind]
	}
}

// Process is the owner of a set of tracks.
type Process struct {
	*activity.Process
	// Index counts processes from zero, in the order in which they appear.
	Index int
	// Devices is the device table so far.
	Devices []activity.Device

	names  []string
	labels map[labelKey]*Label
}

// Title returns a heading such as "rank 3, python on node7".
func (p *Process) Title() string {
	var parts []string
	if p.Rank != nil {
		parts = append(parts, fmt.Sprintf("rank %d", *p.Rank))
	}
	title := strings.Join(append(parts, cmp.Or(p.Command, "process")), ", ")
	if p.Host != "" {
		title += " on " + p.Host
	}
	return text.Printable(title)
}

// MaxRows is how many rows a track is split into at most.
const MaxRows = 32

// Rows splits the slices of one track into rows, in each of which they follow one another without overlap. It needs
// the fewest rows when slices come in the order of Compare. The zero value has no rows.
type Rows struct{ ends []int64 }

// Place returns the first row in which s fits after all that is there. It fails when MaxRows rows are taken.
func (r *Rows) Place(s *Slice) (row int, ok bool) {
	for i, end := range r.ends {
		if end <= s.Start {
			r.ends[i] = s.End
			return i, true
		}
	}
	if len(r.ends) == MaxRows {
		return 0, false
	}
	r.ends = append(r.ends, s.End)
	return len(r.ends) - 1, true
}
