package findings

import (
	"fmt"
	"time"

	"github.com/gpuspan/gpuspan/activity"
	"github.com/gpuspan/gpuspan/buckets"
	"github.com/gpuspan/gpuspan/internal/text"
)

// minStake keeps very short runs from having findings about microseconds.
const minStake = int64(time.Millisecond)

type rule struct {
	kind string
	// minShare is the part of the time below which a healthy run may also lose this much.
	minShare float64
	wholeRun bool
	stake    func(*evidence) int64
	say      func(e *evidence, share string) string
}

func idle(cause buckets.Cause) func(*evidence) int64 {
	return func(e *evidence) int64 { return e.Times.Idle[cause] - e.AroundPageable[cause] }
}

var rules = []rule{
	{kind: "stall", wholeRun: true, stake: stalled, say: sayStall},
	{kind: "slow_steps", minShare: 0.01, stake: slowExtra, say: saySlowSteps},
	{kind: "host_busy", minShare: 0.05, stake: idle(buckets.HostBusy), say: sayHostBusy},
	{
		kind: "sync", minShare: 0.05,
		stake: func(e *evidence) int64 { return idle(buckets.AfterSync)(e) + exposedReadbacks(e) },
		say: func(e *evidence, share string) string {
			return fmt.Sprintf("%s of the time the GPU has run dry because the host waited for it, as .item() and "+
				"synchronize() do, in %s.", share, e.gaps(buckets.AfterSync))
		},
	},
	{
		kind: "launch_bound", minShare: 0.05, stake: idle(buckets.LaunchBound),
		say: func(e *evidence, share string) string {
			return fmt.Sprintf("%s of the time the GPU waits for the next launch, in %s: its kernels are too small "+
				"for the host to keep up.", share, e.gaps(buckets.LaunchBound))
		},
	},
	{
		kind: "queued", minShare: 0.2, stake: idle(buckets.Queued),
		say: func(e *evidence, share string) string {
			return fmt.Sprintf("%s of the time work is queued but not running, in %s: the GPU is switching between "+
				"tiny kernels, waiting for an event, or serving another process.", share, e.gaps(buckets.Queued))
		},
	},
	{
		kind: "pageable_copies", minShare: 0.03, stake: pageable,
		say: func(e *evidence, share string) string {
			copies := e.Pageable
			return fmt.Sprintf("%s of the time goes to copies of host memory that is not pinned (%s, of about %s each).",
				share, e.howOften(copies.Count), text.Bytes(copies.Bytes/copies.Count))
		},
	},
	{
		kind: "memory", minShare: 0.1,
		stake: func(e *evidence) int64 {
			return e.Times.State[buckets.Memory] - exposedPageable(e) - exposedReadbacks(e)
		},
		say: func(_ *evidence, share string) string {
			return share + " of the time the GPU only copies or fills memory, with no kernel running beside that."
		},
	},
	{
		kind: "communication", minShare: 0.1,
		stake: func(e *evidence) int64 { return e.Times.State[buckets.Communication] + graphCommunication(e) },
		say:   sayCommunication,
	},
	{
		kind: "allocations", minShare: 0.02, stake: steadyAllocations,
		say: func(e *evidence, share string) string {
			return fmt.Sprintf("%s of the time the host is in calls that allocate or free GPU or pinned memory (%s), "+
				"long after warm-up.", share, e.howOften(e.Allocations.Count))
		},
	},
}

func stalled(e *evidence) (ns int64) {
	for _, s := range e.device.Stalls {
		ns += s.End - s.Start
	}
	return ns
}

func sayStall(e *evidence, _ string) string {
	// The one that goes on matters most, and else the longest.
	var worst buckets.Stall
	for _, s := range e.device.Stalls {
		if s.Ongoing || s.End-s.Start > worst.End-worst.Start {
			worst = s
		}
	}
	sentence := "The GPU was stuck for %s in %s"
	if worst.Ongoing {
		sentence = "The GPU has been stuck for %s in %s"
	}
	sentence = fmt.Sprintf(sentence, text.Duration(worst.End-worst.Start), worst.Stuck)
	if worst.LastFinished != "" {
		sentence += "; the last work to finish was " + worst.LastFinished
	}
	if count := e.device.StallCount; count > 1 {
		sentence += fmt.Sprintf(" (one of %d stalls)", count)
	}
	return sentence + "."
}

func slowExtra(e *evidence) int64 {
	if e.steps == 0 {
		return 0
	}
	steps := &e.device.Steps
	return steps.SlowExtra - steps.Slow.Times.Unobserved[activity.Stalled]
}

func saySlowSteps(e *evidence, share string) string {
	steps := &e.device.Steps
	extra, usual := steps.Slow.Times.Per(steps.SlowCount), steps.Normal.Times.Per(steps.NormalCount)
	extra.Sub(&usual)
	where := [buckets.NumStates]string{
		buckets.Compute: "in kernels", buckets.InGraph: "in graph replays", buckets.Communication: "in communication",
		buckets.Memory: "in copies", buckets.Idle: "with the GPU idle", buckets.Unobserved: "unobserved",
	}[extra.Dominant()]
	if extra.Dominant() == buckets.Idle && 2*extra.Idle[buckets.HostBusy] > extra.State[buckets.Idle] {
		where = "waiting for the host"
	}
	return fmt.Sprintf("%s of the time goes to slow steps: %d of %d took about %s more than the usual %s, mostly %s.",
		share, steps.SlowCount, steps.Count, text.Duration(steps.SlowExtra/int64(steps.SlowCount)),
		text.Duration(steps.Median), where)
}

func sayHostBusy(e *evidence, share string) string {
	sentence := fmt.Sprintf("%s of the time the GPU waits for the host, in %s", share, e.gaps(buckets.HostBusy))
	switch {
	case 2*e.BeforeUpload.Ns > e.Times.Idle[buckets.HostBusy]:
		return sentence + " that end in a host-to-device copy, as with a slow data loader."
	case e.steps == 0:
		return sentence + ", start-up included."
	default:
		return sentence + "."
	}
}

func pageable(e *evidence) int64 {
	// The gap before a copy can be in a step that the copy is not.
	if e.Pageable.Count == 0 {
		return 0
	}
	ns := exposedPageable(e)
	for _, idle := range e.AroundPageable {
		ns += idle
	}
	return ns
}

func exposedPageable(e *evidence) int64 { return min(e.Pageable.Ns, e.Times.State[buckets.Memory]) }

func exposedReadbacks(e *evidence) int64 { return min(e.Readbacks.Ns, e.Times.State[buckets.Memory]) }

// graphCommunication is the estimated communication inside the graph time that is judged.
func graphCommunication(e *evidence) int64 {
	all := max(1, e.device.Times.State[buckets.InGraph])
	return int64(float64(e.device.GraphCommunication) * float64(e.Times.State[buckets.InGraph]) / float64(all))
}

func sayCommunication(e *evidence, share string) string {
	if graphCommunication(e) > 0 {
		return "An estimated " + share + " of the time the GPU only communicates, some of it inside graphs."
	}
	hidden := e.Times.Overlapped
	return fmt.Sprintf("%s of the time the GPU only communicates, or waits for other ranks to; compute hides %s of "+
		"all communication.", share, text.Percent(hidden, hidden+e.Times.State[buckets.Communication]))
}

// steadyAllocations needs steps, since every program allocates as it starts.
func steadyAllocations(e *evidence) int64 {
	if e.steps == 0 || 2*e.Allocations.Count < e.steps {
		return 0
	}
	return e.Allocations.Ns
}
