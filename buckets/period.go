package buckets

import (
	"cmp"
	"slices"
	"time"
)

const (
	// minPeriods is how often something must recur to be a loop, and minStep is the shortest loop worth the name.
	minPeriods = 3
	minStep    = int64(50 * time.Microsecond)
	// minShare is the part of GPU time by which any work makes its own rhythm count.
	minShare = 0.01
)

// period is the rhythm of one token, the anchor. A token that runs in bursts has one onset per burst.
type period struct {
	anchor token
	// quiet is how many operations must pass without the anchor for its next run to be an onset.
	quiet int32
	// length is the usual number of operations from one onset to the next.
	length int32
	// onsets are positions in the history.
	onsets      []int32
	byOptimizer bool
	// insideStep says that an optimizer has run, too seldom for a rhythm: this is a loop of layers or micro-batches.
	insideStep bool

	ns         float64
	isLandmark bool
}

// history is the operations in which a period is sought.
type history struct {
	tokens []token
	// positions is, for each token, where it stands.
	positions [][]int32
	startOf   func(position int32) int64
	describe  func(token) tokenInfo
}

// findPeriod returns the loop that the history ends in, or nil. Start-up work is at the front, so the first quarter is
// not judged, by GPU time (which ends at busyQuarter) or else by count.
func (h *history) findPeriod(busyQuarter int) *period {
	h.positions = positionsByToken(h.tokens)
	for _, from := range []int{busyQuarter, len(h.tokens) / 4} {
		if p := h.periodFrom(from); p != nil {
			return p
		}
	}
	// Autotuning can outweigh the loop after it. So short an end might be one step's layers, unless it is a sure one.
	for tail := len(h.tokens) / 4; tail > 2*minPeriods; tail /= 3 {
		if p := h.periodFrom(len(h.tokens) - tail); p != nil && (p.byOptimizer || p.anchor.isGraph()) {
			return p
		}
	}
	return nil
}

// periodFrom judges the history from one position on.
//
// Loops nest: layers within a micro-batch, within a step, within a logging interval. Each token has the rhythm of one
// of them. The step is the rhythm of the optimizer, or else the longest that real work follows.
func (h *history) periodFrom(judgedFrom int) *period {
	var rhythms []*period
	var allNs float64
	optimizes := false
	for t, positions := range h.positions {
		recentFrom, _ := slices.BinarySearch(positions, int32(judgedFrom))
		recent := positions[recentFrom:]
		if len(recent) == 0 {
			continue
		}
		info := h.describe(token(t))
		ns := info.meanNs * float64(len(recent))
		allNs += ns
		optimizes = optimizes || info.isOptimizer
		if p := rhythmOf(positions, max(0, recentFrom-1), len(h.tokens)-judgedFrom); p != nil {
			p.anchor, p.ns, p.byOptimizer, p.isLandmark = token(t), ns, info.isOptimizer, info.isLandmark
			rhythms = append(rhythms, p)
		}
	}
	slices.SortStableFunc(rhythms, func(x, y *period) int { return cmp.Compare(y.length, x.length) })

	groups := groupByLength(rhythms)
	// Slight work sets the period only when the loops inside it are too short to be steps.
	slices.SortStableFunc(groups, func(x, y []*period) int { return cmp.Compare(slightness(x, allNs), slightness(y, allNs)) })
	optimizers := slices.DeleteFunc(slices.Clone(rhythms), func(p *period) bool { return !p.byOptimizer })
	for _, group := range append(groupByLength(optimizers), groups...) {
		if p := bestAnchor(group); h.bearsOut(p) {
			p.insideStep = optimizes && !p.byOptimizer
			return p
		}
	}
	return nil
}

// groupByLength splits rhythms, longest first, into those of about one length.
func groupByLength(rhythms []*period) (groups [][]*period) {
	for len(rhythms) > 0 {
		n := 1
		for n < len(rhythms) && near(rhythms[n].length, rhythms[0].length) {
			n++
		}
		groups, rhythms = append(groups, rhythms[:n]), rhythms[n:]
	}
	return groups
}

// positionsByToken returns, indexed by token, where each stands in the history.
func positionsByToken(tokens []token) [][]int32 {
	counts := make([]int, slices.Max(tokens)+1)
	for _, t := range tokens {
		counts[t]++
	}
	positions, room := make([][]int32, len(counts)), make([]int32, len(tokens))
	for t, n := range counts {
		positions[t], room = room[:0:n], room[n:]
	}
	for i, t := range tokens {
		positions[t] = append(positions[t], int32(i))
	}
	return positions
}

// rhythmOf returns the rhythm of a token, if its positions from recentFrom on are regular and cover at least half of
// the judged operations.
func rhythmOf(positions []int32, recentFrom, judged int) *period {
	recent := positions[recentFrom:]
	if len(recent) <= minPeriods {
		return nil
	}
	// The pause between bursts is the gap that a random operation falls in, and not the commonest gap.
	gaps := differences(recent)
	slices.Sort(gaps)
	p := &period{}
	for i, covered := 0, int32(0); 2*covered < recent[len(recent)-1]-recent[0]; i++ {
		covered += gaps[i]
		p.quiet = gaps[i] / 2
	}
	p.onsets = make([]int32, 0, min(len(positions), 1+int((positions[len(positions)-1]-positions[0])/(p.quiet+1))))
	for i, position := range positions {
		if i == 0 || position-positions[i-1] > p.quiet {
			p.onsets = append(p.onsets, position)
		}
	}
	firstRecent, _ := slices.BinarySearch(p.onsets, recent[0])
	lengths := differences(p.onsets[firstRecent:])
	if len(lengths) < minPeriods {
		return nil
	}
	slices.Sort(lengths)
	p.length = lengths[len(lengths)/2]
	regular, exact, covered := 0, 0, int32(0)
	for _, length := range lengths {
		if near(length, p.length) {
			regular++
			covered += length
		}
		if length == p.length {
			exact++
		}
	}
	if regular < minPeriods || 4*regular < 3*len(lengths) || 2*int(covered) < judged {
		return nil
	}
	// A few lengths are often near each other by chance, but seldom equal.
	if regular < heldSteps && 2*exact <= regular {
		return nil
	}
	return p
}

func differences(values []int32) []int32 {
	result := make([]int32, max(0, len(values)-1))
	for i := range result {
		result[i] = values[i+1] - values[i]
	}
	return result
}

func near(a, b int32) bool { return 10*max(a-b, b-a) <= b+5 }

// slightness is 0 for a rhythm of real work, and 1 for one that may be occasional logging.
func slightness(group []*period, allNs float64) int {
	var ns float64
	for _, p := range group {
		if ns += p.ns; p.byOptimizer || p.isLandmark || ns >= minShare*allNs {
			return 0
		}
	}
	return 1
}

// bestAnchor picks, of tokens with one rhythm, one that start-up has not run extra times, as early in the step as can be.
func bestAnchor(group []*period) *period {
	counts := make([]int, len(group))
	for i, p := range group {
		counts[i] = len(p.onsets)
	}
	slices.Sort(counts)
	var best *period
	for _, p := range group {
		if len(p.onsets) == counts[(len(counts)-1)/2] && (best == nil || p.onsets[0] < best.onsets[0]) {
			best = p
		}
	}
	return best
}

// bearsOut checks that the latest steps are long enough, and alike in length and in work. Chance can give a rare token a
// rhythm, as can the loading of a model, but not that.
func (h *history) bearsOut(p *period) bool {
	onsets := p.onsets[max(0, len(p.onsets)-2*heldSteps):]
	steps := len(onsets) - 1
	lengths := make([]int64, steps)
	for i := range lengths {
		lengths[i] = h.startOf(onsets[i+1]) - h.startOf(onsets[i])
	}
	median, spread := medianAndSpread(lengths)
	if median < minStep || 2*spread > median && !p.byOptimizer {
		return false
	}
	alike := 0
	balance := map[token]int{}
	for i := 1; i < steps; i++ {
		clear(balance)
		for _, t := range h.tokens[onsets[i-1]:onsets[i]] {
			balance[t]++
		}
		for _, t := range h.tokens[onsets[i]:onsets[i+1]] {
			balance[t]--
		}
		unmatched := 0
		for _, n := range balance {
			unmatched += max(n, -n)
		}
		if 3*unmatched <= int(onsets[i+1]-onsets[i-1]) {
			alike++
		}
	}
	return 2*alike >= steps-1
}
