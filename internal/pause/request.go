package pause

import (
	"slices"

	"github.com/gpuspan/gpuspan/activity"
	"github.com/gpuspan/gpuspan/internal/identity"
)

// Request is what gpuspan pause or resume was asked. With no jobs and no pids, it is for everything.
type Request struct {
	Resume bool
	Jobs   []string
	PIDs   []int
}

// Subject is a running process.
type Subject struct {
	*activity.Process
	Variables identity.Variables
}

// Outcome is how a Request left things.
type Outcome struct {
	// PIDs lists the running processes that the request covers.
	PIDs []int
	// Held has the rules that still pause some of what was to be resumed.
	Held Rules
}

// Serve carries out a request, on behalf of a user as in Change. subjects are the processes that the user may see. It
// returns the rules in force.
func (s *Store) Serve(want Request, user *int, subjects []Subject) (Outcome, Rules, error) {
	change := Change{Resume: want.Resume, User: user}
	if len(want.Jobs)+len(want.PIDs) == 0 {
		change.Rules = Rules{All}
	}
	for _, key := range want.Jobs {
		change.Rules = append(change.Rules, Job(key))
	}
	for _, p := range subjects {
		if slices.Contains(want.PIDs, p.PID) {
			change.Rules = append(change.Rules, Process(p.Process))
		}
	}
	rules, err := s.Apply(change)
	var outcome Outcome
	hold := func(r Rule) {
		if want.Resume && r != "" && !slices.Contains(outcome.Held, r) {
			outcome.Held = append(outcome.Held, r)
		}
	}
	for _, p := range subjects {
		if change.Rules.Covering(p) != "" {
			outcome.PIDs = append(outcome.PIDs, p.PID)
			hold(rules.Covering(p))
		}
	}
	for _, r := range rules {
		if r == All || slices.Contains(change.Rules, r) {
			hold(r)
		}
	}
	return outcome, rules, err
}
