package standin_test

import (
	"testing"
	"time"

	"github.com/gpuspan/gpuspan/activity"
	"github.com/gpuspan/gpuspan/cupti"
	"github.com/gpuspan/gpuspan/internal/standin"
)

func TestAnotherProfilerGetsItsTurn(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		version standin.Version
		graphs  cupti.GraphMode
		// begin and end are what the rival does around a session.
		begin, end string
	}{
		"linked":       {standin.CUPTI132, cupti.Auto, "ask rival start", "ask rival collect"},
		"on 12.1":      {standin.CUPTI121, cupti.Auto, "ask rival start", "ask rival collect"},
		"by dlsym":     {standin.CUPTI132, cupti.Auto, "ask rival dlsym; ask rival start", "ask rival collect"},
		"whole graphs": {standin.CUPTI129, cupti.Whole, "ask rival start", "ask rival collect"},
		"subscribing":  {standin.CUPTI132, cupti.Auto, "ask rival subscribe; ask rival start", "ask rival collect; ask rival unsubscribe"},
		"finalizing":   {standin.CUPTI132, cupti.Auto, "ask rival subscribe; ask rival start", "ask rival collect; ask rival unsubscribe; ask rival finalize"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			began := time.Now().UnixNano()
			p, s := job{version: c.version, injection: cupti.Injection{Graphs: c.graphs}}.start(t)
			p.Do("load %s; init", standin.Rival(t, c.version))
			for session := 1; session <= 2; session++ {
				p.Do("capture 4 1000; build; repeat 50 kernel ours 1000")
				p.Do("sync; %s; repeat 100 kernel theirs 1000; replay", c.begin)
				// The second graph is built during the session, and replayed after it.
				equal(t, "the rival's session", p.Do("build; replay; sync; ask rival stop; %s", c.end), "kernels=504 calls=202 wrong=0")
				standin.Until(t, "tracing resumes", func() bool { return p.Do("traced kernels") == "1" })
				p.Do("replay; kernel resumed 1000; sync")
				s.has(session, "resumed")
			}
			p.Finish()

			tr := s.ended(0)
			kernels := tr.kernels()
			equal(t, "ours, theirs and resumed", []int{kernels["ours"], kernels["theirs"], kernels["resumed"]}, []int{100, 0, 2})
			equal(t, "gaps", tr.gaps(), counts{"other_profiler": 0})
			for _, r := range tr.records {
				if r.Start < began || r.End > time.Now().UnixNano() || r.Kind == activity.Kernel && r.End-r.Start != 1000 {
					t.Fatalf("%+v is not on the wall clock", r)
				}
			}
		})
	}
}

func TestProfilerThatStartsFirstKeepsItsSession(t *testing.T) {
	t.Parallel()
	p, s := newest.start(t)
	p.Do("load %s; ask rival start; init; repeat 10 kernel theirs 1000", standin.Rival(t, newest.version))
	equal(t, "the rival's session", p.Do("sync; ask rival stop; ask rival collect"), "kernels=10 calls=11 wrong=0")
	standin.Until(t, "tracing begins", func() bool { return p.Do("traced kernels") == "1" })
	p.Do("kernel ours 1000")
	s.has(1, "ours")
}

func TestHandoverWithWorkInFlight(t *testing.T) {
	t.Parallel()
	p, s := newest.start(t)
	p.Do("load %s; init; kernel long 3600000000000; stream 2; ask rival start; repeat 10 kernel theirs 1000", standin.Rival(t, newest.version))
	equal(t, "the rival's session", p.Do("sync; ask rival stop; ask rival collect"), "kernels=10 calls=11 wrong=0")
	p.Finish()
	equal(t, "kernels", s.ended(0).kernels(), counts{"long": 1})
}

// A profiler may stop tracing, and fetch its last buffers much later.
func TestProfilerThatCollectsLate(t *testing.T) {
	t.Parallel()
	p, s := newest.start(t)
	p.Do("load %s; init; ask rival start; repeat 10 kernel theirs 1000", standin.Rival(t, newest.version))
	p.Do("sync; ask rival stop")
	standin.Until(t, "tracing resumes", func() bool { return p.Do("traced kernels") == "1" })
	p.Do("kernel ours 1000")
	equal(t, "our kernels", s.has(1, "ours").kernels(), counts{"ours": 1})
	equal(t, "the rival's session", p.Do("ask rival collect"), "kernels=10 calls=11 wrong=0")
	p.Finish()
}

func TestExitDuringAnotherProfilersTurn(t *testing.T) {
	t.Parallel()
	tr := newest.trace(t, "load "+standin.Rival(t, newest.version), "init; kernel ours 1000; sync; ask rival start; kernel theirs 1000; sync")
	equal(t, "kernels", tr.kernels(), counts{"ours": 1})
	equal(t, "gaps", tr.gaps(), counts{"other_profiler": 0})
}

func TestHandoverWhileAnotherThreadLaunches(t *testing.T) {
	t.Parallel()
	for _, version := range []standin.Version{standin.CUPTI121, standin.CUPTI132} {
		p, s := job{version: version}.start(t)
		p.Do("load %s; init; forever kernel busy 20000; sync", standin.Rival(t, version))
		s.has(1, "busy")
		p.Do("repeat 20 ask rival start; sleep 2000000; ask rival stop; ask rival collect")
		standin.Until(t, "tracing resumes", func() bool { return p.Do("traced kernels") == "1" })
		p.Do("kernel resumed 1000")
		s.has(1, "resumed")
		p.Finish()
		equal(t, "gaps", s.ended(0).gaps(), counts{"other_profiler": 0})
	}
}

// The stand-in aborts when tracing is changed in the middle of a launch.
func TestAnotherProfilerChangesNothingDuringAGraphLaunch(t *testing.T) {
	t.Parallel()
	p, _ := newest.start(t)
	p.Do("load %s; init; ask rival start", standin.Rival(t, newest.version))
	p.Do("threads 4 repeat 300 capture 200 10; build; ask rival stop; replay; ask rival start; sync")
	p.Do("ask rival stop; ask rival collect")
	p.Finish()
}
