package buckets

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpuspan/gpuspan/activity"
)

// Bounds against programs that never close their ranges, or never repeat a name.
const (
	maxOpenRanges    = 1024
	maxRangeDepth    = 32
	maxRangeNames    = 1024
	maxEndedRanges   = 16384
	maxFollowers     = 256
	otherRangeName   = "other"
	otherRangeIndex  = activity.MaxNames
	workWaitForRange = int64(10 * time.Second)
)

// stepRangeName matches the names that people give to one turn of their loop.
var stepRangeName = regexp.MustCompile(
	`(?i)^\W*((?:(?:train|training|global|profiler|decode)[\W_]?)?(?:step|iter|iteration|batch))[\W_\d]*$`)

type rangeTotal struct {
	Range
	// step is, if the range marks a step, its name without the number.
	step       string
	isBackward bool
}

// openRange is a range that is open, or that launches still point to.
type openRange struct {
	span   RangeSpan
	total  *rangeTotal
	parent *openRange
	// step is the outermost enclosing range that marks a step, which may be this one.
	step   *openRange
	number uint64
	key    uint32
	depth  int
	// repeated says that an enclosing range has the same name, and counts this one's work already.
	repeated bool
	// awaited counts the launches inside whose work has not been seen.
	awaited int
}

// rangeTracker knows which ranges are open as the host's records go by.
//
// A thread with no range of its own launches inside the latest open range of the others. That is how the work of
// PyTorch's autograd thread lands in the range that the main thread opened around backward().
type rangeTracker struct {
	names   *nameTable
	onRange func(RangeSpan)
	totals  map[uint32]*rangeTotal
	open    []*openRange
	ended   []*openRange
	// followers are the threads that have borrowed a range. Their own ranges nest in what they borrow.
	followers []uint32
	lastID    uint64
}

func (t *rangeTracker) begin(r *activity.Record) {
	t.lastID++
	opened := &openRange{
		span:  RangeSpan{ID: t.lastID, Thread: r.Lane, Start: r.Start},
		total: t.totalOf(r.Name), number: r.Value, key: r.Correlation,
	}
	parent, own := t.innermost(r.Lane)
	if parent != nil && !own && !parent.total.isBackward && !slices.Contains(t.followers, r.Lane) {
		parent = nil
	}
	if parent != nil && parent.depth == maxRangeDepth {
		parent = parent.parent
	}
	if parent != nil {
		opened.parent, opened.span.Parent = parent, parent.span.ID
		opened.step, opened.depth = parent.step, parent.depth+1
	}
	for outer := parent; outer != nil; outer = outer.parent {
		opened.repeated = opened.repeated || outer.total == opened.total
	}
	if opened.total.step != "" && (opened.step == nil || opened.step.span.End != 0) {
		opened.step = opened
	}
	if len(t.open) == maxOpenRanges {
		t.open = slices.Delete(t.open, 0, 1)
	}
	t.open = append(t.open, opened)
}

func (t *rangeTracker) end(r *activity.Record) {
	for i, closing := range slices.Backward(t.open) {
		if closing.key != r.Correlation {
			continue
		}
		t.open = slices.Delete(t.open, i, i+1)
		closing.span.End = r.Start
		closing.total.Count++
		closing.total.HostNs += r.Start - closing.span.Start
		if t.onRange != nil {
			t.ended = append(t.ended, closing)
		}
		return
	}
}

func (t *rangeTracker) totalOf(name uint32) *rangeTotal {
	text := t.names.symbols[name]
	if t.totals[name] == nil && len(t.totals) >= maxRangeNames {
		name, text = otherRangeIndex, otherRangeName
	}
	if t.totals[name] == nil {
		t.totals[name] = &rangeTotal{
			Range:      Range{Name: text},
			isBackward: strings.Contains(strings.ToLower(text), "backward"),
		}
		if match := stepRangeName.FindStringSubmatch(text); match != nil {
			t.totals[name].step = match[1]
		}
	}
	return t.totals[name]
}

// innermost returns the thread's own innermost range, or else the one that it would borrow, or nil.
func (t *rangeTracker) innermost(thread uint32) (found *openRange, own bool) {
	for _, r := range slices.Backward(t.open) {
		if r.span.Thread == thread {
			return r, true
		}
		if found == nil && !slices.Contains(t.followers, r.span.Thread) {
			found = r
		}
	}
	return found, false
}

// launchedOn notes a launch by the thread, and returns the range that it falls in, or nil.
func (t *rangeTracker) launchedOn(thread uint32) *openRange {
	if len(t.open) == 0 {
		return nil
	}
	inside, own := t.innermost(thread)
	if inside != nil && !own && len(t.followers) < maxFollowers && !slices.Contains(t.followers, thread) {
		t.followers = append(t.followers, thread)
	}
	for r := inside; r != nil; r = r.parent {
		r.awaited++
	}
	return inside
}

// credit adds work to the ranges that were open at its launch.
func (l *launch) credit(work *activity.Record) {
	sum := Total{Count: 1, Ns: work.End - work.Start}
	for r := l.inside; r != nil; r = r.parent {
		if !l.seen {
			r.awaited--
		}
		span := &r.span
		if span.End != 0 && span.End < l.start {
			continue
		}
		if span.GPU.Count == 0 {
			span.GPUStart = work.Start
		}
		span.GPUStart, span.GPUEnd = min(span.GPUStart, work.Start), max(span.GPUEnd, work.End)
		span.GPU.Add(sum)
		if !r.repeated {
			r.total.GPU.Add(sum)
		}
	}
}

// finish ends the ranges that are still open, such as the one around a hang, and hands on all.
func (t *rangeTracker) finish(end int64) {
	for len(t.open) > 0 {
		t.end(&activity.Record{Start: end, Correlation: t.open[len(t.open)-1].key})
	}
	t.release(end, true)
}

// release hands on the ended ranges whose work is sealed. A launch into a stream capture has no work, so waiting ends.
func (t *rangeTracker) release(sealed int64, all bool) {
	excess := len(t.ended) - maxEndedRanges
	t.ended = slices.DeleteFunc(t.ended, func(r *openRange) bool {
		excess--
		quiet := sealed - max(r.span.End, r.span.GPUEnd)
		if !all && excess < 0 && (quiet < longGap || r.awaited > 0 && quiet < workWaitForRange) {
			return false
		}
		span := r.span
		span.Name = r.total.Name
		if r.number > 0 {
			span.Name = restoreNumber(span.Name, r.number-1)
		}
		t.onRange(span)
		return true
	})
}

// restoreNumber puts a number in place of the first mark. Of "Step##", the first '#' is the name's own.
func restoreNumber(name string, number uint64) string {
	at := strings.IndexByte(name, '#')
	if at < 0 {
		return name
	}
	for at+1 < len(name) && name[at+1] == '#' {
		at++
	}
	return name[:at] + strconv.FormatUint(number, 10) + name[at+1:]
}

func (t *rangeTracker) snapshot() []Range {
	var ranges []Range
	for _, total := range t.totals {
		ranges = append(ranges, total.Range)
	}
	byTime(ranges, func(r *Range) (int64, string) { return r.GPU.Ns, r.Name })
	return ranges
}
