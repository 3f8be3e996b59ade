package agent

import (
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/gpuspan/gpuspan/activity"
	"github.com/gpuspan/gpuspan/buckets"
	"github.com/gpuspan/gpuspan/exporter"
	"github.com/gpuspan/gpuspan/internal/history"
)

const (
	// reviewInterval is how much of a process's time passes between the snapshots that export and captures act on.
	reviewInterval = time.Second
	// An ended process's history stays for afterlife, so that its last moments can still be captured.
	afterlife = time.Minute
	// A process that started more than lateStart ago may have had points sent by an earlier agent.
	lateStart = 30 * time.Second
)

// origin describes a source.
type origin struct {
	uid int
	// waits is false for a ring, which drops what is not read in time.
	waits bool
}

// process is the pipeline of one process. One goroutine feeds it.
type process struct {
	*activity.Process
	uid int
	log *history.Log
	// These are nil when they are off, or the process has ended.
	export *exporter.Process
	watch  *watch
	// Without either of them, interval is zero.
	interval, nextReview int64

	// mu lets the live views at the aggregator, which is nil once the process has ended.
	mu         sync.Mutex
	aggregator *buckets.Aggregator
}

// read feeds a source's batches to their processes, and ends any that the source leaves open.
func (a *Agent) read(source activity.Source, from origin) error {
	open := map[*activity.Process]*process{}
	defer func() {
		for _, p := range open {
			a.add(p, &activity.Batch{Process: p.Process, Ended: true})
		}
	}()
	var b activity.Batch
	for {
		if err := source.Next(&b); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		p := open[b.Process]
		if p == nil {
			p = a.open(b.Process, from)
			open[b.Process] = p
		}
		if a.add(p, &b); b.Ended {
			delete(open, b.Process)
		}
		if from.waits {
			if err := a.waitForRoom(); err != nil {
				return err
			}
		}
	}
}

func (a *Agent) waitForRoom() error {
	if a.recorder != nil {
		a.recorder.waitForRoom()
	}
	if a.exporter != nil {
		return a.exporter.WaitForRoom()
	}
	return nil
}

func (a *Agent) open(identity *activity.Process, from origin) *process {
	p := &process{Process: identity, uid: from.uid, log: a.history.Open(identity)}
	var config buckets.Config
	if a.saver != nil {
		p.watch, p.interval = a.saver.watch(identity, p.log), int64(reviewInterval)
		config.OnStep = p.step
	}
	if a.exporter != nil {
		start := time.Unix(0, identity.Started)
		if !from.waits && time.Since(start) > lateStart {
			start = time.Now()
		}
		p.export = a.exporter.Open(identity, start.UnixNano(), p.log)
		p.interval = int64(min(reviewInterval, a.exporter.Interval()))
		config.OnStep, config.OnRange = p.step, p.export.Range
	}
	p.aggregator = buckets.New(config)
	p.aggregator.Add(&activity.Batch{Process: identity})
	a.log.Info("process connected", "pid", p.PID, "id", p.ID, "command", p.Command, "uid", p.uid, "tracer", p.Tracer)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.processes = append(a.processes, p)
	return p
}

func (p *process) step(device uint16, s buckets.Step) {
	if p.export != nil {
		p.export.Step(device, s)
	}
	if p.watch != nil {
		p.watch.step(s)
	}
}

// add takes one batch all the way.
func (a *Agent) add(p *process, b *activity.Batch) {
	if a.recorder != nil {
		a.recorder.add(b)
	}
	p.log.Add(b)
	p.mu.Lock()
	p.aggregator.Add(b)
	p.mu.Unlock()
	if !b.Ended && !p.reviewIsDue(b) {
		return
	}
	snapshot := p.snapshot()
	if p.export != nil {
		p.export.Update(snapshot)
	}
	if p.watch != nil {
		p.watch.review(snapshot)
	}
	if b.Ended {
		a.end(p, snapshot)
	}
}

// reviewIsDue keeps time by when the watermarks were sent.
func (p *process) reviewIsDue(b *activity.Batch) bool {
	if p.interval == 0 {
		return false
	}
	for i := range slices.Backward(b.Records) {
		if r := &b.Records[i]; r.Kind == activity.Watermark && r.End >= p.nextReview {
			p.nextReview = r.End - r.End%p.interval + p.interval
			return true
		}
	}
	return false
}

// snapshot is nil once the process has ended.
func (p *process) snapshot() *buckets.Snapshot {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.aggregator == nil {
		return nil
	}
	return p.aggregator.Snapshot()
}

func (a *Agent) end(p *process, last *buckets.Snapshot) {
	p.mu.Lock()
	p.aggregator, p.export, p.watch = nil, nil, nil
	p.mu.Unlock()
	var lost uint64
	for _, n := range last.Lost {
		lost += n
	}
	a.log.Info("process ended", "pid", p.PID, "id", p.ID, "gpus", len(last.Devices), "lost_records", lost)
	if a.control == nil {
		a.forget(p)
	} else {
		time.AfterFunc(afterlife, func() { a.forget(p) })
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.config.LongLived {
		a.ended = append(a.ended, last)
	}
}

func (a *Agent) forget(p *process) {
	p.log.Close()
	a.mu.Lock()
	defer a.mu.Unlock()
	a.processes = slices.DeleteFunc(a.processes, func(other *process) bool { return other == p })
}
