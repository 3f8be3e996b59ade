// Package findings says in plain sentences where a GPU's time was lost.
package findings

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gpuspan/gpuspan/buckets"
	"github.com/gpuspan/gpuspan/internal/text"
)

// Finding is one cause of lost time.
type Finding struct {
	// Kind is one of Kinds.
	Kind string
	// Text is one sentence, with the evidence.
	Text string
	// Ns is the time at stake. Share is its part of the steps after warm-up, or of the whole run when it has no steps
	// or the finding is a stall.
	Ns    int64
	Share float64
}

// Kinds lists every kind of finding.
var Kinds = func() (kinds []string) {
	for _, r := range rules {
		kinds = append(kinds, r.kind)
	}
	return kinds
}()

const maxFindings = 5

// Of returns the device's findings, most time first. A healthy run has none.
func Of(d *buckets.Device) []Finding {
	e := evidenceOf(d)
	var found []Finding
	for _, r := range rules {
		ns, wall := r.stake(e), e.wall
		if r.wholeRun {
			wall = d.Active.Wall()
		}
		if ns < minStake || wall <= 0 || float64(ns) < r.minShare*float64(wall) {
			continue
		}
		ns = min(ns, wall)
		found = append(found, Finding{r.kind, r.say(e, text.Percent(ns, wall)), ns, float64(ns) / float64(wall)})
	}
	slices.SortStableFunc(found, func(x, y Finding) int { return cmp.Compare(y.Ns, x.Ns) })
	return found[:min(len(found), maxFindings)]
}

// evidence is the part of a run that the rules judge.
type evidence struct {
	device *buckets.Device
	// Tally leaves out the slow steps, which are a finding of their own. wall includes them.
	buckets.Tally
	wall int64
	// steps is how many the Tally covers, or zero when it covers the whole run.
	steps uint64
}

// evidenceOf leaves out start-up, which is slow in every program, if the steps after it are the run's main work.
func evidenceOf(d *buckets.Device) *evidence {
	steps := &d.Steps
	if steps.NormalCount >= 2 && 10*steps.Normal.Times.Busy() >= d.Active.Busy() {
		return &evidence{d, steps.Normal, steps.Normal.Times.Wall() + steps.Slow.Times.Wall(), steps.NormalCount}
	}
	whole := d.Tally
	whole.Times = d.Active
	return &evidence{device: d, Tally: whole, wall: d.Active.Wall()}
}

// howOften words a count, by the step where there are steps.
func (e *evidence) howOften(count uint64) string {
	switch {
	case e.steps > 0 && count >= e.steps:
		return text.Count((count+e.steps/2)/e.steps) + " a step"
	case e.steps > 0:
		return text.Count(count) + " in " + text.Count(e.steps) + " steps"
	default:
		return text.Count(count) + " in all"
	}
}

// gaps words the idle gaps of one cause.
func (e *evidence) gaps(cause buckets.Cause) string {
	count := max(1, e.Gaps[cause])
	return fmt.Sprintf("gaps of about %s (%s)", text.Duration(e.Times.Idle[cause]/int64(count)), e.howOften(count))
}
