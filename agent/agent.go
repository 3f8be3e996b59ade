// Package agent joins sources of activity to buckets, a recording, the exporter and the live views. It is what
// gpuspan run and gpuspan agent are made of, and the way to do the same from a Go program.
package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/gpuspan/gpuspan/activity"
	"github.com/gpuspan/gpuspan/buckets"
	"github.com/gpuspan/gpuspan/exporter"
	"github.com/gpuspan/gpuspan/internal/control"
	"github.com/gpuspan/gpuspan/internal/history"
)

// The values of a Config's zero fields.
const (
	DefaultHistory           = 64 << 20
	DefaultCaptureLimit      = 1 << 30
	DefaultCaptureSlowFactor = 3
	DefaultControl           = control.DefaultAddress
)

const gcPercent = 25

// NoControl is the Config.Control that opens no control socket.
const NoControl = "off"

// Config sets up an Agent. The OTEL_* variables configure export.
type Config struct {
	// Socket is where shims connect. A leading @ is the abstract namespace. Without one, only Consume feeds the agent.
	Socket string
	// AnyUser accepts the processes of every user. Otherwise only root does so.
	AnyUser bool
	// LongLived keeps nothing of ended processes for the Result's Snapshots.
	LongLived bool
	// TuneGC is for a program that only hosts the agent. Unless GOGC is set, it makes the garbage collector keep the
	// heap small, which is cheap because the heap has few pointers.
	TuneGC bool
	// Record gets a recording of everything, flushed about once a second. The agent does not close it.
	Record io.Writer
	// Logger may be nil. What it is told of failures is in the Result as well.
	Logger *slog.Logger

	// Control is where gpuspan top and gpuspan capture find the agent: a socket's path, or a group of abstract
	// sockets such as DefaultControl.
	Control string
	// History is the most bytes of recent records to keep, for traces and captures. One process gets an eighth.
	History uint64
	// CaptureDir, if set, gets a recording of each stall, and of steps that take CaptureSlowFactor times as long as
	// usual. The oldest of those are deleted to keep them within CaptureLimit bytes.
	CaptureDir        string
	CaptureLimit      uint64
	CaptureSlowFactor float64
}

// Result is what an agent saw.
type Result struct {
	// Snapshots has the last snapshot of each process, by rank and then by start.
	Snapshots []*buckets.Snapshot
	// Declined has the latest thousand or so.
	Declined []Declined
	// ExportError and RecordError are one line each. ExportError has the remedy.
	ExportError, RecordError error
}

// Declined is a process that connected and was not traced.
type Declined struct {
	PID int
	// Reason is one line with the cause and the remedy.
	Reason string
}

// Agent serves processes from New until Shutdown. It is safe for concurrent use.
type Agent struct {
	config  Config
	owner   int
	log     *slog.Logger
	history *history.Store
	// These are nil when they are off.
	listener *net.UnixListener
	control  *control.Server
	recorder *recorder
	saver    *saver
	exporter *exporter.Exporter
	// settingsError says why there is no exporter though one was asked for.
	settingsError error

	stopping context.Context
	stop     context.CancelFunc
	readers  sync.WaitGroup

	mu        sync.Mutex
	shutDown  bool
	processes []*process
	ended     []*buckets.Snapshot
	declined  []Declined
}

// New starts an agent, which listens at once. Bad export settings do not stop it: see Exporting.
func New(config Config) (*Agent, error) {
	a := &Agent{config: config, owner: os.Geteuid(), log: cmp.Or(config.Logger, slog.New(slog.DiscardHandler))}
	a.stopping, a.stop = context.WithCancel(context.Background())
	if config.TuneGC && os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	var err error
	if a.history, err = history.NewStore(int(min(cmp.Or(config.History, DefaultHistory), 1<<36))); err != nil {
		return nil, err
	}
	if config.Socket != "" {
		if a.listener, err = control.Listen("unixpacket", config.Socket); err != nil {
			return nil, errors.Join(err, a.history.Close())
		}
	}
	if config.CaptureDir != "" {
		if a.saver, err = newSaver(config, a.log); err != nil {
			if a.listener != nil {
				_ = a.listener.Close()
			}
			return nil, errors.Join(err, a.history.Close())
		}
	}
	a.exporter, a.settingsError = exporter.New(a.log)
	if config.Record != nil {
		a.recorder = newRecorder(config.Record)
	}
	if config.Control != NoControl {
		if a.control, err = control.Serve(cmp.Or(config.Control, DefaultControl), views{a}); err != nil {
			a.log.Warn("top and capture cannot reach this agent", "error", err)
		}
	}
	if a.listener != nil {
		a.readers.Go(a.accept)
	}
	return a, nil
}

// Exporting reports whether anything is exported, and the fault in the settings if that is why not.
func (a *Agent) Exporting() (bool, error) { return a.exporter != nil, a.settingsError }

// Consume reads a source to its end. Unlike a ring, the source is held back while the disk or the endpoint is behind,
// and is given up once an export has been lost. Call Shutdown only after it has returned.
func (a *Agent) Consume(source activity.Source) error {
	return a.read(source, origin{uid: a.owner, waits: true})
}

// Shutdown stops listening, drains the rings, sends the final export and ends the recording. The error is for what
// ctx cut short; the Result has the rest even then.
func (a *Agent) Shutdown(ctx context.Context) (Result, error) {
	a.mu.Lock()
	again := a.shutDown
	a.shutDown = true
	a.mu.Unlock()
	if again {
		return Result{}, errors.New("the agent has already been shut down")
	}
	a.stop()
	if a.listener != nil {
		_ = a.listener.SetDeadline(time.Unix(0, 1)) // Only accept closes the listener, and this is what ends it.
	}
	err := waitFor(ctx, "the rings to drain", a.readers.Wait)

	exportError, recordError, saveError := a.settingsError, error(nil), error(nil)
	var closing sync.WaitGroup
	if a.exporter != nil {
		closing.Go(func() { exportError = a.exporter.Shutdown(ctx) })
	}
	if a.recorder != nil {
		closing.Go(func() { recordError = a.recorder.close(ctx) })
	}
	if a.saver != nil {
		closing.Go(func() { saveError = waitFor(ctx, "captures to be saved", a.saver.close) })
	}
	if a.control != nil {
		closing.Go(func() { a.control.Close(ctx) })
	}
	closing.Wait()
	err = errors.Join(err, saveError, a.history.Close())

	a.mu.Lock()
	defer a.mu.Unlock()
	result := Result{Snapshots: a.ended, Declined: a.declined, ExportError: exportError, RecordError: recordError}
	a.ended, a.declined, a.processes = nil, nil, nil
	slices.SortStableFunc(result.Snapshots, func(x, y *buckets.Snapshot) int { return control.Compare(x.Process, y.Process) })
	return result, err
}

func waitFor(ctx context.Context, what string, wait func()) error {
	done := make(chan struct{})
	go func() {
		wait()
		close(done)
	}()
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("gave up waiting for %s: %w", what, ctx.Err())
	}
}
