package findings_test

import (
	"strings"
	"testing"
	"time"

	"github.com/gpuspan/gpuspan/activity"
	"github.com/gpuspan/gpuspan/buckets"
	"github.com/gpuspan/gpuspan/internal/findings"
)

const ms = int64(time.Millisecond)

// loop returns a device that, after ten idle seconds of start-up, ran 100 steps of 30 ms of compute plus the fault.
func loop(fault func(*buckets.Tally)) *buckets.Device {
	d := &buckets.Device{Steps: buckets.Steps{Count: 101, NormalCount: 100, Median: 30 * ms}}
	steps := &d.Steps.Normal
	steps.Times.State[buckets.Compute] = 3000 * ms
	fault(steps)
	d.Tally = *steps
	idle(&d.Tally, buckets.HostBusy, 10, 10_000*ms)
	d.Active = d.Times
	return d
}

func idle(t *buckets.Tally, cause buckets.Cause, gaps uint64, ns int64) {
	t.Times.State[buckets.Idle] += ns
	t.Times.Idle[cause] += ns
	t.Gaps[cause] += gaps
}

func TestStartUpAndOrdinaryGapsAreNoFinding(t *testing.T) {
	d := loop(func(t *buckets.Tally) { idle(t, buckets.Queued, 40000, 60*ms); idle(t, buckets.AfterSync, 100, 20*ms) })
	if found := findings.Of(d); len(found) != 0 {
		t.Errorf("found %+v", found)
	}
}

func TestEachFaultIsWordedWithItsEvidence(t *testing.T) {
	for want, fault := range map[string]func(*buckets.Tally){
		"72.7% of the time the GPU waits for the host, in gaps of about 80.0 ms (1 a step) that end in a host-to-device copy": func(t *buckets.Tally) {
			idle(t, buckets.HostBusy, 100, 8000*ms)
			t.BeforeUpload = buckets.Total{Count: 100, Ns: 8000 * ms}
		},
		"25.0% of the time the GPU only communicates, or waits for other ranks to; compute hides 50.0%": func(t *buckets.Tally) {
			t.Times.State[buckets.Communication], t.Times.Overlapped = 1000*ms, 1000*ms
		},
		"10.0% of the time the host is in calls that allocate or free GPU or pinned memory (4 a step)": func(t *buckets.Tally) {
			t.Allocations = buckets.Total{Count: 400, Ns: 300 * ms}
		},
		"25.0% of the time the GPU only copies": func(t *buckets.Tally) { t.Times.State[buckets.Memory] = 1000 * ms },
	} {
		if found := findings.Of(loop(fault)); len(found) != 1 || !strings.HasPrefix(found[0].Text, want) {
			t.Errorf("found %+v, want %q", found, want)
		}
	}
}

func TestAtMostFiveAreRankedByTime(t *testing.T) {
	d := loop(func(t *buckets.Tally) {
		for cause := range buckets.UnknownCause {
			idle(t, cause, 100, (3000+1000*int64(cause))*ms)
		}
		t.Times.State[buckets.Communication], t.Times.State[buckets.Memory] = 3500*ms, 2000*ms
		t.Pageable = buckets.Total{Count: 1, Ns: 2000 * ms}
	})
	var kinds []string
	for _, f := range findings.Of(d) {
		kinds = append(kinds, f.Kind)
	}
	if got := strings.Join(kinds, " "); got != "queued sync host_busy communication launch_bound" {
		t.Errorf("got %s", got)
	}
}

func TestAStallIsNotAlsoASlowStep(t *testing.T) {
	d := loop(func(*buckets.Tally) {})
	d.Steps.SlowCount, d.Steps.SlowExtra = 1, 60_000*ms
	slow := &d.Steps.Slow.Times
	slow.State[buckets.Unobserved], slow.Unobserved[activity.Stalled] = 60_000*ms, 60_000*ms
	d.Active.Add(slow)
	d.StallCount, d.Stalls = 1, []buckets.Stall{{End: 60_000 * ms, Stuck: "spin", LastFinished: "tick"}}
	if found := findings.Of(d); len(found) != 1 || found[0].Ns != 60_000*ms || !strings.Contains(found[0].Text, "in spin; the last work to finish was tick") {
		t.Errorf("found %+v", found)
	}
}
