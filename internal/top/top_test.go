package top

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gdamore/tcell/v2"

	"github.com/gpuspan/gpuspan/activity"
	"github.com/gpuspan/gpuspan/buckets"
	"github.com/gpuspan/gpuspan/internal/control"
	"github.com/gpuspan/gpuspan/internal/fakejob"
	"github.com/gpuspan/gpuspan/internal/findings"
)

// running is a job that goes on between samples.
type running struct {
	*fakejob.Job
	aggregator *buckets.Aggregator
}

func newRunning(rank int) running { return running{fakejob.New(rank), buckets.New(buckets.Config{})} }

func (r running) sample() control.Process {
	r.aggregator.Add(&activity.Batch{Process: r.Process})
	for b := new(activity.Batch); r.Waiting() && r.Next(b) == nil; {
		r.aggregator.Add(b)
	}
	p := control.Process{Snapshot: *r.aggregator.Snapshot()}
	for range p.Devices {
		p.Findings = append(p.Findings, []findings.Finding{{Text: "Something is at stake."}})
	}
	return p
}

func contains(t *testing.T, page string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(strings.Join(strings.Fields(page), " "), part) {
			t.Errorf("no %q in:\n%s", part, page)
		}
	}
}

func TestPlainTextCoversTheInterval(t *testing.T) {
	job := newRunning(3)
	for range 100 {
		job.Kernel("warm_up", 10*time.Millisecond)
	}
	var out strings.Builder
	err := Print(t.Context(), &out, Options{Fetch: func(context.Context) ([]control.Process, error) {
		job.Steps(100, 0)
		return []control.Process{job.sample(), newRunning(4).sample()}, nil
	}})
	if err != nil || strings.Contains(out.String(), "warm_up") || strings.Contains(out.String(), "\x1b") {
		t.Errorf("got %v and:\n%s", err, out.String())
	}
	contains(t, out.String(), "3 103 python GPU-5e1f0c3a 70.0% 0% 15.0% 5.0% 10.0% 0% 20.0 ms", "4 104 python no GPU work yet",
		"period 2.00 s", "idle 10.0% host busy", "finding Something is at stake.", "50.0% 10.0 ms 100 gemm")
}

func TestPlainTextSaysWhenThereIsNothing(t *testing.T) {
	var out strings.Builder
	var problem error
	o := Options{Fetch: func(context.Context) ([]control.Process, error) { return nil, problem }}
	if err := Print(t.Context(), &out, o); err != nil || out.String() != nobody+"\n" {
		t.Errorf("got %v and %q", err, out.String())
	}
	problem = control.ErrNoAgent
	if err := Print(t.Context(), &out, o); !errors.Is(err, problem) {
		t.Errorf("got %v", err)
	}
}

func newScreen(t *testing.T, width, height int) tcell.SimulationScreen {
	screen := tcell.NewSimulationScreen("UTF-8")
	if err := screen.Init(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(screen.Fini)
	screen.SetSize(width, height)
	return screen
}

func contents(screen tcell.Screen) string {
	var page strings.Builder
	width, height := screen.Size()
	for y := range height {
		for x := range width {
			cell, _, _ := screen.Get(x, y)
			page.WriteString(cell)
		}
		page.WriteByte('\n')
	}
	return page.String()
}

func (v *view) frame(t *testing.T, width, height int) string {
	screen := newScreen(t, width, height)
	v.draw(screen)
	return contents(screen)
}

func TestTheLiveViewForgetsThePastUntilAskedForTotals(t *testing.T) {
	var v view
	job := newRunning(0)
	for second := range 40 {
		if second < 20 {
			job.Kernel("warm_up", time.Second)
		} else {
			job.Steps(50, 0)
		}
		v.add([]control.Process{job.sample()})
	}
	contains(t, v.frame(t, 80, 24), "0 100 GPU-5e1f0c3a 70.0% 0% 15.0% 5.0% 10.0% 0% 20.0 ms", "period 10.0 s")
	v.press(tcell.NewEventKey(tcell.KeyRune, 't', 0))
	contains(t, v.frame(t, 130, 24), "since start", "python", "warm_up", "period 40.0 s", "█▒▒▒░··")
	if v.add(nil); len(v.samples) > 0 {
		t.Error("an ended process is kept")
	}
}

func TestTroubleStandsOutAndNamesStayText(t *testing.T) {
	var v view
	job := newRunning(0)
	job.Process.Command = "\x1b]0;x\a"
	job.Kernel("evil\x1b[2J", time.Millisecond)
	for i := range 10 {
		job.Replay(1, i == 0, time.Millisecond, fakejob.GEMM)
	}
	job.Lose(1234, time.Millisecond)
	job.Stall(fakejob.AllReduce, 30*time.Second)
	job.Wait(time.Second)
	v.add([]control.Process{job.sample()})
	contains(t, v.frame(t, 120, 30), "STALLED", "has been in flight for 31.0 s", "lost 1,234 records", "(estimated)", `evil\x1b[2J`, `\x1b]0;x\a`)
	for size := range 30 {
		if page := v.frame(t, size, size/3); strings.Count(page, "\n") != size/3 {
			t.Errorf("a small screen has:\n%s", page)
		}
	}
}

func TestSelectionScrollsAndFollowsItsProcess(t *testing.T) {
	var v view
	var processes []control.Process
	for rank := range 64 {
		job := newRunning(rank)
		job.Steps(10, 0)
		processes = append(processes, job.sample())
	}
	v.add(processes)
	for range 41 {
		v.press(tcell.NewEventKey(tcell.KeyDown, 0, 0))
	}
	v.press(tcell.NewEventKey(tcell.KeyRune, 'k', 0))
	contains(t, v.frame(t, 80, 24), "rows 32-41 of 64", "python pid 140 on NVIDIA H100")
	v.add(processes[35:])
	contains(t, v.frame(t, 80, 24), "python pid 140 on")
}

func TestShowOutlastsAgentsAndQuits(t *testing.T) {
	screen, job := newScreen(t, 100, 24), newRunning(0)
	job.Steps(10, 0)
	var up atomic.Bool
	done := make(chan struct{})
	go func() {
		defer close(done)
		Show(t.Context(), screen, Options{Interval: time.Millisecond, Fetch: func(context.Context) ([]control.Process, error) {
			if !up.Load() {
				return nil, control.ErrNoAgent
			}
			return []control.Process{job.sample()}, nil
		}})
	}()
	for _, want := range []string{"no agent is running", "python pid 100"} {
		for !strings.Contains(contents(screen), want) {
			time.Sleep(time.Millisecond)
		}
		up.Store(true)
	}
	screen.InjectKey(tcell.KeyRune, 'q', 0)
	<-done
}
