// Package straggler names the rank that the others wait for.
//
// Collectives keep ranks in step, so all have the same step time and that tells nothing. What differs is how they spend
// it: the others wait inside communication kernels, while the straggler is still computing, or its GPU has no work yet.
package straggler

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gpuspan/gpuspan/buckets"
	"github.com/gpuspan/gpuspan/internal/text"
)

// Cause is the slow part of a straggler.
type Cause string

// The causes.
const (
	// GPU is a GPU that takes longer than its peers over the same kernels.
	GPU Cause = "gpu"
	// Host is a host that hands its GPU work or data late.
	Host Cause = "host"
)

// Straggler is a rank that others wait for.
type Straggler struct {
	Job    string `json:"job,omitempty"`
	Rank   int    `json:"rank"`
	Host   string `json:"host,omitempty"`
	PID    int    `json:"pid"`
	Device string `json:"device"`
	Cause  Cause  `json:"cause"`
	// Peers counts the other ranks that it was compared with.
	Peers int `json:"peers"`
	// WaitShare is the part of its time that a typical peer spends in communication, beyond what the straggler does.
	WaitShare float64 `json:"wait_share"`
	// WaitPerStepNs is that time in each step, or zero if no steps were found.
	WaitPerStepNs int64 `json:"wait_per_step_ns,omitempty"`
	// Estimated marks figures that rest on sampled graph replays.
	Estimated bool `json:"estimated"`
	// Text says all this in one sentence.
	Text string `json:"text"`
}

// minWaitShare is the least wait worth naming a rank for. Healthy GPUs differ by a few percent.
const minWaitShare = 0.05

// Find returns the stragglers among the processes, the most costly first. The processes may be of several jobs, or of
// none.
func Find(snapshots []*buckets.Snapshot) []Straggler {
	var found []Straggler
	for _, job := range group(membersOf(snapshots), sameRun) {
		found = append(found, inJob(job)...)
	}
	slices.SortStableFunc(found, func(x, y Straggler) int { return cmp.Compare(y.WaitShare, x.WaitShare) })
	return found
}

// group puts each member in the first group whose first member it is like.
func group(members []*member, alike func(a, b *member) bool) (groups [][]*member) {
	for _, m := range members {
		if at := slices.IndexFunc(groups, func(g []*member) bool { return alike(g[0], m) }); at >= 0 {
			groups[at] = append(groups[at], m)
		} else {
			groups = append(groups, []*member{m})
		}
	}
	return groups
}

func inJob(job []*member) (found []Straggler) {
	bySteps := !slices.ContainsFunc(job, func(m *member) bool { return !m.hasSteps() })
	job = slices.DeleteFunc(job, func(m *member) bool { return !m.measure(bySteps) })
	slices.SortStableFunc(job, func(x, y *member) int { return cmp.Compare(x.waiting, y.waiting) })
	for _, peers := range group(job, sameMix) {
		// Up to half of the ranks may be slow, as when one of two nodes is.
		typical := peers[len(peers)/2]
		for _, m := range peers[:len(peers)/2] {
			lag := typical.waiting - m.waiting
			// A rank that itself waits much longer than another, in any stage, is not what holds up the job.
			if lag-max(0, typical.longestWait-m.longestWait) < minWaitShare || m.waiting-job[0].waiting > lag/2 {
				continue
			}
			if s, ok := explain(m, typical, len(peers)-1); ok {
				found = append(found, s)
			}
		}
	}
	return found
}

// explain says why m waits less than its peer, unless it is only because m was given more to do.
func explain(m, peer *member, peers int) (Straggler, bool) {
	process, lag := m.process, peer.waiting-m.waiting
	s := Straggler{
		Job: process.Job, Rank: *process.Rank, Host: process.Host, PID: process.PID, Device: m.device.UUID,
		Peers: peers, WaitShare: lag, WaitPerStepNs: int64(lag * peer.stepNs), Estimated: m.estimated || peer.estimated,
	}
	var why string
	switch {
	case m.starved-peer.starved >= lag/2:
		s.Cause = Host
		why = fmt.Sprintf("its host is slow, and leaves the GPU idle or copying %.0f%% of the time against their %.0f%%",
			100*m.starved, 100*peer.starved)
	case m.computing-peer.computing >= lag/2 && peer.computing > 0 && broadlySlower(m, peer):
		s.Cause = GPU
		why = fmt.Sprintf("its GPU is slow, and takes %.0f%% longer over the same kernels", 100*(m.computing/peer.computing-1))
	default:
		return s, false
	}

	place := s.Device
	if s.Host != "" {
		place = s.Host + ", " + place
	}
	cost := fmt.Sprintf("%.0f%% of the time", 100*lag)
	if s.WaitPerStepNs > 0 {
		cost = fmt.Sprintf("%s a step (%.0f%%)", text.Duration(s.WaitPerStepNs), 100*lag)
	}
	if s.Estimated {
		cost = "an estimated " + cost
	}
	s.Text = fmt.Sprintf("The other ranks wait %s for rank %d (%s): %s.", cost, s.Rank, text.Printable(place), why)
	return s, true
}
