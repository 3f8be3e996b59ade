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
	quiet int
	// length is the usual number of operations from one onset to the next.
	length int
	// onsets are positions in the history.
	onsets      []int
	byOptimizer bool

	ns         float64
	isLandmark bool
}

// findPeriod returns the loop that the history ends in, or nil.
//
// Loops nest: layers within a micro-batch, within a step, within a logging interval. Each token has the rhythm of one
// of them. The step is the rhythm of the optimizer, or else the longest that real work follows.
func findPeriod(history []token, startOf func(int) int64, describe func(token) tokenInfo) *period {
	// Start-up work is at the front, so rhythms are judged on the rest.
	judgedFrom := len(history) / 4
	var rhythms []*period
	var allNs float64
	for t, positions := range positionsByToken(history) {
		recentFrom, _ := slices.BinarySearch(positions, judgedFrom)
		recent := positions[recentFrom:]
		if len(recent) == 0 {
			continue
		}
		info := describe(token(t))
		ns := info.meanNs * float64(len(recent))
		allNs += ns
		if p := rhythmOf(positions, max(0, recentFrom-1), len(history)-judgedFrom); p != nil {
			p.anchor, p.ns, p.byOptimizer, p.isLandmark = token(t), ns, info.isOptimizer, info.isLandmark
			rhythms = append(rhythms, p)
		}
	}
	slices.SortStableFunc(rhythms, func(x, y *period) int { return cmp.Compare(y.length, x.length) })

	candidates := [][]*period{slices.DeleteFunc(slices.Clone(rhythms), func(p *period) bool { return !p.byOptimizer }), rhythms}
	for _, rest := range candidates {
		for len(rest) > 0 {
			n := 1
			for n < len(rest) && near(rest[n].length, rest[0].length) {
				n++
			}
			group := rest[:n]
			rest = rest[n:]
			if !isRealWork(group, allNs) {
				continue
			}
			if p := bestAnchor(group); p.holds(history, startOf) {
				return p
			}
		}
	}
	return nil
}

// positionsByToken returns, indexed by token, where each stands in the history.
func positionsByToken(history []token) [][]int {
	counts := make([]int, slices.Max(history)+1)
	for _, t := range history {
		counts[t]++
	}
	positions, room := make([][]int, len(counts)), make([]int, len(history))
	for t, n := range counts {
		positions[t], room = room[:0:n], room[n:]
	}
	for i, t := range history {
		positions[t] = append(positions[t], i)
	}
	return positions
}

// rhythmOf returns the rhythm of a token, if its positions from recentFrom on are regular and cover at least half of
// the judged operations.
func rhythmOf(positions []int, recentFrom, judged int) *period {
	recent := positions[recentFrom:]
	if len(recent) <= minPeriods {
		return nil
	}
	// The pause between bursts is the gap that a random operation falls in, and not the commonest gap.
	gaps := differences(recent)
	slices.Sort(gaps)
	p := &period{}
	for i, covered := 0, 0; 2*covered < recent[len(recent)-1]-recent[0]; i++ {
		covered += gaps[i]
		p.quiet = gaps[i] / 2
	}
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
	regular, covered := 0, 0
	for _, length := range lengths {
		if near(length, p.length) {
			regular++
			covered += length
		}
	}
	if regular < minPeriods || 4*regular < 3*len(lengths) || 2*covered < judged {
		return nil
	}
	return p
}

func differences(values []int) []int {
	var result []int
	for i := 1; i < len(values); i++ {
		result = append(result, values[i]-values[i-1])
	}
	return result
}

func near(a, b int) bool { return 10*max(a-b, b-a) <= b }

// isRealWork tells the rhythm of a step from that of occasional logging.
func isRealWork(group []*period, allNs float64) bool {
	var ns float64
	for _, p := range group {
		if p.byOptimizer || p.isLandmark {
			return true
		}
		ns += p.ns
	}
	return ns >= minShare*allNs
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

// holds checks that the latest steps are long enough, and made of much the same work. Chance can give a rare token
// a rhythm, but not that.
func (p *period) holds(history []token, startOf func(int) int64) bool {
	onsets := p.onsets[max(0, len(p.onsets)-2*heldSteps):]
	steps := len(onsets) - 1
	long, alike := 0, 0
	balance := map[token]int{}
	for i := range steps {
		if startOf(onsets[i+1])-startOf(onsets[i]) >= minStep {
			long++
		}
		if i == 0 {
			continue
		}
		clear(balance)
		for _, t := range history[onsets[i-1]:onsets[i]] {
			balance[t]++
		}
		for _, t := range history[onsets[i]:onsets[i+1]] {
			balance[t]--
		}
		unmatched := 0
		for _, n := range balance {
			unmatched += max(n, -n)
		}
		if 3*unmatched <= onsets[i+1]-onsets[i-1] {
			alike++
		}
	}
	return 2*long > steps && 2*alike >= steps-1
}
