package buckets

import (
	"fmt"
	"slices"
	"time"

	"github.com/gpuspan/gpuspan/activity"
)

const (
	// The first steps wait to be judged until there are enough for a median. Warm-up is the first of them, and all up
	// to the last slow one among the first warmUpSteps.
	heldSteps   = 8
	warmUpSteps = 4
	recentSteps = 64
	// A slow step exceeds the median by half, by slowMargin, and by slowSpreads median deviations.
	slowMargin  = int64(time.Millisecond)
	slowSpreads = 6
)

// stepTracker cuts a device's timeline into steps, at explicit ranges or else at the period that it finds.
type stepTracker struct {
	onStep   func(Step)
	describe func(token) tokenInfo
	finder   periodFinder
	totals   Steps

	// stepName is the range that marks steps, and stepRange is the ID of the latest.
	stepName  string
	stepRange uint64

	open      bool
	openStart int64
	openTally Tally

	held           []endedStep
	settled        bool
	recent         [recentSteps]int64
	judged         int
	median, spread int64
}

type endedStep struct {
	Step
	from, to Tally
}

// observe takes the next operation, with the tally at its start.
func (t *stepTracker) observe(op operation, r *activity.Record, l *launch, tally *Tally) {
	if l != nil && l.inside != nil && l.inside.step != nil {
		step := l.inside.step
		if t.stepName == "" {
			t.stepName, t.finder = step.total.step, periodFinder{}
			t.restart(fmt.Sprintf("the range %q", t.stepName))
		}
		if step.total.step == t.stepName && step.span.ID > t.stepRange {
			t.stepRange = step.span.ID
			t.boundary(r.Start, tally)
		}
	}
	if t.stepName == "" {
		t.finder.observe(t, op, r, tally)
	}
}

// restart begins a loop with a new period, whose steps are not comparable with those before.
func (t *stepTracker) restart(period string) {
	t.releaseHeld()
	t.totals.Period = period
	t.open, t.settled, t.judged = false, false, 0
}

// boundary ends the open step, and begins the next.
func (t *stepTracker) boundary(moment int64, tally *Tally) {
	if t.open {
		t.end(&endedStep{Step{Number: t.totals.Count, Start: t.openStart, End: moment}, t.openTally, *tally})
	}
	t.totals.Count++
	t.open, t.openStart, t.openTally = true, moment, *tally
}

func (t *stepTracker) end(s *endedStep) {
	s.Times = s.to.Times
	s.Times.Sub(&s.from.Times)
	// Boundaries may be among the missing work, so this could be any number of steps.
	if s.Times.missesWork() {
		return
	}
	t.recent[t.judged%recentSteps] = s.End - s.Start
	t.judged++
	if t.judged <= recentSteps || t.judged%(recentSteps/4) == 0 {
		recent := t.recent
		t.median, t.spread = medianAndSpread(recent[:min(t.judged, recentSteps)])
	}
	if t.settled {
		t.record(s)
	} else if t.held = append(t.held, *s); len(t.held) == heldSteps {
		t.releaseHeld()
	}
}

func (t *stepTracker) releaseHeld() {
	warmUp := 0
	for i := range min(len(t.held), warmUpSteps) {
		if s := &t.held[i]; i == 0 || t.isSlow(s.End-s.Start) {
			warmUp = i + 1
		}
	}
	for i := range t.held {
		t.held[i].WarmUp = i < warmUp
		t.record(&t.held[i])
	}
	t.held, t.settled = nil, true
}

func (t *stepTracker) isSlow(ns int64) bool {
	return ns-t.median > max(t.median/2, slowMargin, slowSpreads*t.spread)
}

func (t *stepTracker) record(s *endedStep) {
	ns, totals := s.End-s.Start, &t.totals
	totals.Durations.Observe(ns)
	switch {
	case s.WarmUp:
	case t.isSlow(ns):
		s.Slow, s.Usual = true, totals.Normal.Times.Per(max(1, totals.NormalCount))
		totals.SlowCount++
		totals.SlowExtra += ns - t.median
		totals.Slow.addSpan(&s.from, &s.to)
	default:
		totals.NormalCount++
		totals.Normal.addSpan(&s.from, &s.to)
	}
	if t.onStep != nil {
		t.onStep(s.Step)
	}
}

func (t *stepTracker) finish() {
	if t.stepName == "" {
		t.finder.search(t, processEnded)
	}
	t.releaseHeld()
}

func (t *stepTracker) snapshot() Steps {
	s := t.totals
	s.Durations, s.Median = s.Durations.clone(), t.median
	return s
}

// medianAndSpread returns the median of the values, and their median deviation from it. It overwrites them.
func medianAndSpread(values []int64) (median, spread int64) {
	middle := (len(values) - 1) / 2
	slices.Sort(values)
	median = values[middle]
	for i, v := range values {
		values[i] = max(v-median, median-v)
	}
	slices.Sort(values)
	return median, values[middle]
}
