package devices

import (
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// slowGPU answers after a while.
type slowGPU struct {
	uuid         string
	delay, reads atomic.Int64
}

func (g *slowGPU) read() []Reading {
	g.reads.Add(1)
	time.Sleep(time.Duration(g.delay.Load()))
	r := Reading{UUID: g.uuid, Processes: map[int]uint64{1: 1}}
	r.add(power, 100)
	return []Reading{r}
}

type slowSource struct {
	first, second slowGPU
	closes        atomic.Int32
}

func (s *slowSource) gpus() []gpu { return []gpu{&s.first, &s.second} }

func (s *slowSource) close() error {
	s.closes.Add(1)
	return nil
}

var (
	usual    = timing{patience: 3 * time.Second, reuse: time.Second}
	answered = map[string]float64{"hw.power": 100}
)

// simulate runs a test on a simulated clock, with a driver that takes that long to start.
func simulate(t *testing.T, startup time.Duration, failure error, test func(*testing.T, *slowSource, *Monitor)) {
	synctest.Test(t, func(t *testing.T) {
		s := &slowSource{first: slowGPU{uuid: firstGPU}, second: slowGPU{uuid: secondGPU}}
		var m *Monitor
		takes(t, min(startup, usual.patience), func() {
			m, _ = open(usual, func() (source, error) {
				time.Sleep(startup)
				return s, failure
			})
		})
		synctest.Wait()
		test(t, s, m)
		time.Sleep(24 * time.Hour)
	})
}

func takes(t *testing.T, want time.Duration, do func()) {
	t.Helper()
	start := time.Now()
	if do(); time.Since(start) != want {
		t.Errorf("it took %v, want %v", time.Since(start), want)
	}
}

func TestAHungGPUIsWaitedForOnceAndSparesTheOthers(t *testing.T) {
	simulate(t, 0, nil, func(t *testing.T, s *slowSource, m *Monitor) {
		s.first.delay.Store(int64(time.Hour))
		for _, wait := range []time.Duration{usual.patience, 0, 0} {
			time.Sleep(time.Minute)
			takes(t, wait, func() {
				readings := m.Read()
				expect(t, readings[0], everything, failed)
				expect(t, readings[1], everything, answered)
				if readings[0].UUID != firstGPU || readings[0].Processes != nil {
					t.Errorf("the hung GPU gave %+v", readings[0])
				}
			})
		}
		if reads := s.first.reads.Load(); reads != 2 {
			t.Errorf("the hung GPU was read %d times, want once at the start and once more", reads)
		}
		s.first.delay.Store(0)
		time.Sleep(time.Hour)
		expect(t, m.Read()[0], everything, answered)
	})
}

func TestCloseLeavesAHungDriverAlone(t *testing.T) {
	simulate(t, 0, nil, func(t *testing.T, s *slowSource, m *Monitor) {
		s.second.delay.Store(int64(time.Hour))
		time.Sleep(time.Minute)
		go m.Read()
		time.Sleep(time.Second)
		takes(t, usual.patience-time.Second, func() {
			if err := m.Close(); err == nil || s.closes.Load() != 0 || m.Read() != nil {
				t.Errorf("Close gave %v, and closed the driver %d times", err, s.closes.Load())
			}
		})
	})
}

func TestCallersShareReadingsAndNothingRunsBetweenThem(t *testing.T) {
	simulate(t, 0, nil, func(t *testing.T, s *slowSource, m *Monitor) {
		s.first.delay.Store(int64(2 * time.Second))
		s.second.delay.Store(int64(2 * time.Second))
		time.Sleep(time.Hour)
		takes(t, 2*time.Second, func() {
			var callers sync.WaitGroup
			for range 10 {
				callers.Go(func() { expect(t, m.Read()[1], everything, answered) })
			}
			callers.Wait()
			m.Read()
		})
		if reads := s.first.reads.Load(); reads != 2 {
			t.Errorf("%d reads, want one at the start and one more", reads)
		}
		if err := errors.Join(m.Close(), m.Close()); err != nil || s.closes.Load() != 1 {
			t.Errorf("closing twice gave %v, and closed the driver %d times", err, s.closes.Load())
		}
	})
}

func TestADriverThatIsSlowToStart(t *testing.T) {
	simulate(t, time.Minute, nil, func(t *testing.T, _ *slowSource, m *Monitor) {
		if m.Err() == nil || m.Read() != nil {
			t.Error("want an error and no readings while it starts")
		}
		time.Sleep(time.Minute)
		if m.Err() != nil || len(m.Read()) != 2 {
			t.Errorf("once it has started: %v, %v", m.Err(), m.Read())
		}
	})
	simulate(t, time.Minute, ErrAbsent, func(t *testing.T, _ *slowSource, m *Monitor) {
		if time.Sleep(time.Minute); !errors.Is(m.Err(), ErrAbsent) || m.Close() != nil {
			t.Errorf("once it has failed: %v", m.Err())
		}
	})
	simulate(t, time.Minute, nil, func(t *testing.T, s *slowSource, m *Monitor) {
		m.Close()
		if time.Sleep(time.Minute); s.closes.Load() != 1 || s.first.reads.Load() != 0 {
			t.Error("a driver that starts after Close must be closed unread")
		}
	})
}

func TestACallThatHangsInsideTheLibrary(t *testing.T) {
	d := newDriver(t)
	m := d.monitor(t)
	m.patience = 10 * time.Millisecond
	d.set("0.nvmlDeviceGetPowerUsage -1")
	expect(t, m.Read()[0], everything, failed)
	d.set()
	for _, w := range m.watches {
		<-w.done
	}
	m.patience = time.Minute
	expect(t, m.Read()[0], nil, nil)
}

// BenchmarkRead measures our side of reading two GPUs, with a stand-in that has no settings to read.
func BenchmarkRead(b *testing.B) {
	d := newDriver(b)
	b.Setenv("STANDIN_NVML", "")
	m := d.monitor(b)
	before := d.calls()
	for b.Loop() {
		m.Read()
	}
	b.ReportMetric(float64(d.calls()-before)/float64(2*b.N), "calls/gpu")
}
