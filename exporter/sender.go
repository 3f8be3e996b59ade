package exporter

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"
)

const (
	// queueLength holds a final point, with its zeros, of each process of a full node, twice over.
	queueLength = 256
	// patience is how long a wait for the queue goes on while nothing is accepted.
	patience = 1800 * time.Millisecond
)

// upload sends one request.
type upload func(context.Context) error

// sender makes one signal's uploads, in order, from a goroutine of its own.
type sender struct {
	to     *destination
	log    *slog.Logger
	stop   func(context.Context) error
	cancel context.CancelFunc
	queue  chan upload
	// accepted is signalled by each upload that succeeds.
	accepted, done chan struct{}

	mu      sync.Mutex
	closed  bool
	failing bool
	// Of all uploads, lost failed or were dropped. cause says why the first did.
	all, lost     int
	sent, dropped int
	cause         error
}

func newSender(to *destination, log *slog.Logger, stop func(context.Context) error) *sender {
	ctx, cancel := context.WithCancel(context.Background())
	s := &sender{
		to: to, log: log, stop: stop, cancel: cancel,
		queue: make(chan upload, queueLength), accepted: make(chan struct{}, 1), done: make(chan struct{}),
	}
	go s.run(ctx)
	return s
}

// send never waits. In a full queue the oldest upload makes way.
func (s *sender) send(u upload) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	if len(s.queue) == cap(s.queue) {
		select {
		case <-s.queue:
			s.dropped++
			s.fail(errors.New("the endpoint is too slow"))
		default:
		}
	}
	s.all++
	s.queue <- u
}

func (s *sender) run(ctx context.Context) {
	defer close(s.done)
	for u := range s.queue {
		err := ctx.Err()
		if err == nil {
			err = u(ctx)
		}
		s.finished(err)
	}
}

func (s *sender) finished(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		s.fail(err)
		return
	}
	if s.failing {
		s.log.Info("export works again", "signal", s.name(), "endpoint", s.to.endpoint)
	}
	s.failing = false
	s.sent++
	select {
	case s.accepted <- struct{}{}:
	default:
	}
}

// fail logs only the first of a row of failures. The caller holds mu.
func (s *sender) fail(err error) {
	s.lost++
	if s.cause == nil {
		s.cause = err
	}
	if !s.failing {
		s.log.Warn("export fails", "signal", s.name(), "endpoint", s.to.endpoint, "error", brief(err))
	}
	s.failing = true
}

func (s *sender) name() string { return strings.ToLower(string(s.to.signal)) }

func (s *sender) counts() (sent, failed, dropped int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sent, s.lost - s.dropped, s.dropped
}

// waitForRoom returns when the queue is at most half full, or an upload has been lost.
func (s *sender) waitForRoom() {
	for len(s.queue) > queueLength/2 && s.err() == nil {
		select {
		case <-s.accepted:
		case <-s.done:
		case <-time.After(patience):
		}
	}
}

// close sends what is queued, for as long as the endpoint keeps accepting it.
func (s *sender) close(ctx context.Context) {
	s.mu.Lock()
	s.closed = true
	close(s.queue)
	s.mu.Unlock()
	for waiting := true; waiting; {
		select {
		case <-s.accepted:
			continue
		case <-s.done:
		case <-time.After(patience):
		case <-ctx.Done():
		}
		waiting = false
	}
	s.cancel()
	<-s.done
	_ = s.stop(ctx) // It only closes connections.
}

// err is one line with the cause and the remedy, or nil when nothing has been lost.
func (s *sender) err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lost == 0 {
		return nil
	}
	protocol := "HTTP"
	if s.to.grpc {
		protocol = "gRPC"
	}
	return fmt.Errorf("%d of %d exports of %s to %s failed (%s); check that %s names a receiver of OTLP over %s",
		s.lost, s.all, s.name(), s.to.endpoint, brief(s.cause), s.to.variable, protocol)
}

// brief words an upload's error as part of one line.
func brief(err error) string {
	message := strings.Join(strings.Fields(err.Error()), " ")
	for _, noise := range []string{
		"failed to upload metrics: ", "context canceled: ", "context deadline exceeded: ", "max retry time would elapse: ",
		"max retry time elapsed: ", "retry-able request failure: ", "rpc error: ",
	} {
		message = strings.ReplaceAll(message, noise, "")
	}
	if strings.Contains(message, context.Canceled.Error()) {
		message = "no answer"
	}
	return shorten(message, 300)
}
