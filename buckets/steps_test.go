package buckets_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/gpuspan/gpuspan/activity"
	"github.com/gpuspan/gpuspan/buckets"
)

func TestStepsAreCountedInEveryKindOfLoop(t *testing.T) {
	loops := []struct {
		name, period string
		step         func(j *job, i int)
	}{
		{"training", "optimizer", func(j *job, _ int) { j.train(1) }},
		{"accumulation", "optimizer", func(j *job, _ int) { j.train(8) }},
		{"training that logs", "optimizer", func(j *job, i int) {
			if j.train(1); i%5 == 0 {
				j.kernel(sum, 3*us)
			}
		}},
		{"changing shapes", "optimizer", func(j *job, i int) {
			j.kernel(fmt.Sprint(gemm, i*i%7), ms)
			j.train(2)
		}},
		{"inference that logs", "indexSelect", func(j *job, i int) {
			if j.forward(); i%5 == 0 {
				j.kernel(sum, 3*us)
			}
			j.sync()
		}},
		{"tiny kernels", "reduce_kernel", func(j *job, _ int) {
			for range 120 {
				j.kernel(add, us)
			}
			j.kernel(sum, us)
		}},
		{"graph, looked into at times", "one graph replay", func(j *job, i int) { j.replay(9, i%10 == 0) }},
		{"ranges", `the range "step"`, func(j *job, i int) {
			// Short numbers after a letter stay in the name.
			j.push([]string{fmt.Sprint("step", i), "step#"}[min(i/100, 1)], 0)
			j.train(1)
			j.train(1)
			j.pop()
		}},
	}
	for _, loop := range loops {
		// The long run outlasts the history in which the period is found.
		for _, steps := range []int{12, 100, 9000} {
			t.Run(fmt.Sprint(loop.name, "/", steps), func(t *testing.T) {
				j := newJob()
				for range 30 {
					j.upload(10 * us)
				}
				for i := range steps {
					loop.step(j, i)
				}
				reported := 0
				s := j.snapshot(buckets.Config{OnStep: func(_ uint16, s buckets.Step) {
					if reported++; s.Times.Wall() != s.End-s.Start {
						t.Fatalf("the states of %+v do not add up", s)
					}
				}}, true).Devices[0].Steps
				if s.Count != uint64(steps) || reported != steps-1 || !strings.Contains(s.Period, loop.period) || s.SlowCount != 0 {
					t.Errorf("%d steps, %d reported, %d slow, of %q", s.Count, reported, s.SlowCount, s.Period)
				}
			})
		}
	}
}

func TestAperiodicWorkHasNoSteps(t *testing.T) {
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 2))
		j, kinds := newJob(), 3+random.IntN(60)
		for range 100 + random.IntN(3000) {
			j.kernel(fmt.Sprint(gemm, random.IntN(kinds)), 10*us+random.Int64N(ms))
		}
		if s := j.device().Steps; s.Period != "" || s.Count != 0 {
			t.Errorf("seed %d: found %d steps of %q", seed, s.Count, s.Period)
		}
	}
}

func TestLayersOfAVeryShortTrainingRunAreNotSteps(t *testing.T) {
	j := newJob()
	for range 3 {
		j.train(1)
	}
	if s := j.device().Steps; s.Count != 0 {
		t.Errorf("found %d steps of %q", s.Count, s.Period)
	}
}

func TestSlowStepsAreSizedAndWarmUpIsNot(t *testing.T) {
	j := newJob()
	for i := range 8000 {
		if i < 2 || i%100 == 50 {
			j.host += 80 * ms
		}
		j.train(1)
	}
	s := j.snapshot(buckets.Config{OnStep: func(_ uint16, s buckets.Step) {
		if s.Slow != (s.Number%100 == 50) || s.WarmUp != (s.Number == 1) {
			t.Fatalf("step %d: slow %v, warm-up %v", s.Number, s.Slow, s.WarmUp)
		}
		if s.Slow && s.Times.Idle[buckets.HostBusy]-s.Usual.Idle[buckets.HostBusy] < 80*ms {
			t.Fatalf("step %d took %+v, and usually %+v", s.Number, s.Times, s.Usual)
		}
	}}, true).Devices[0].Steps
	if s.SlowCount != 80 || s.SlowExtra != 80*80*ms {
		t.Errorf("%d slow steps took %d ns more", s.SlowCount, s.SlowExtra)
	}
}

func TestAnotherProfilersTurnIsNotASlowStep(t *testing.T) {
	j := newJob()
	for i := range 40 {
		if j.train(1); i == 20 {
			j.records = append(j.records, activity.Record{Kind: activity.Gap, Detail: uint8(activity.OtherProfiler), Start: j.host, End: j.host + sec})
			j.host += sec
		}
	}
	if d := j.device(); d.Steps.SlowCount != 0 || d.Steps.Durations.Max > 3*ms || d.Active.Unobserved[activity.OtherProfiler] != sec {
		t.Errorf("steps %+v in %+v", d.Steps, d.Active)
	}
}
