// Package control is how gpuspan top and gpuspan capture talk to agents: HTTP on a Unix socket.
package control

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"math"
	"net"
	"net/http"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/gpuspan/gpuspan/activity"
	"github.com/gpuspan/gpuspan/buckets"
	"github.com/gpuspan/gpuspan/internal/findings"
	"github.com/gpuspan/gpuspan/internal/history"
	"github.com/gpuspan/gpuspan/internal/recording"
)

const (
	processesPath = "/v1/processes"
	capturePath   = "/v1/capture"
	// These give the fields of Captured.
	fromHeader      = "Gpuspan-From"
	processesHeader = "Gpuspan-Processes"

	requestTimeout = 5 * time.Second
	captureTimeout = time.Minute
	// closeWait is how long an agent that is ending stays for a capture under way.
	closeWait  = 1500 * time.Millisecond
	maxRequest = 64 << 10
)

// Caller is the user at the other end of the socket, as the kernel tells it.
type Caller struct{ uid, owner int }

// MaySee reports whether the caller may see a process of this user. Root and the agent's owner see all.
func (c Caller) MaySee(uid int) bool { return c.uid == uid || c.uid == 0 || c.uid == c.owner }

// Capture asks for the records between two times, of these pids or else of all processes.
type Capture struct {
	From, To int64
	PIDs     []int
}

// Process is a running process, as top shows it. Its kernels have no symbols or histograms.
type Process struct {
	buckets.Snapshot
	// Findings has an entry for each of Devices.
	Findings [][]findings.Finding
}

// Compare orders processes by rank, those without one last, and then by start.
func Compare(a, b *activity.Process) int {
	none := new(math.MaxInt)
	return cmp.Or(cmp.Compare(*cmp.Or(a.Rank, none), *cmp.Or(b.Rank, none)), cmp.Compare(a.Started, b.Started),
		cmp.Compare(a.ID, b.ID))
}

// Agent answers for the processes that a caller may see.
type Agent interface {
	// Snapshots returns fresh ones, of the processes that are running.
	Snapshots(Caller) []*buckets.Snapshot
	Windows(context.Context, Caller, Capture) []*history.Window
}

// Server is an agent's control socket.
type Server struct {
	http  http.Server
	agent Agent
	// capturing lets one capture at a time hold a copy of the history.
	capturing sync.Mutex
	served    chan struct{}
}

type callerKey struct{}

// Serve opens a control socket at an address.
func Serve(address string, agent Agent) (*Server, error) {
	listener, err := Listen("unix", newSocketAt(address))
	if err != nil {
		return nil, err
	}
	s, mux := &Server{agent: agent, served: make(chan struct{})}, http.NewServeMux()
	mux.Handle("GET "+processesPath, withCaller(s.processes))
	mux.Handle("POST "+capturePath, withCaller(s.capture))
	owner := os.Geteuid()
	s.http = http.Server{
		Handler: mux, ReadTimeout: requestTimeout, WriteTimeout: captureTimeout,
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			if conn, ok := conn.(*net.UnixConn); ok {
				if peer, err := Peer(conn); err == nil {
					return context.WithValue(ctx, callerKey{}, Caller{int(peer.Uid), owner})
				}
			}
			return ctx
		},
	}
	go func() {
		defer close(s.served)
		_ = s.http.Serve(listener) // Close ends it.
	}()
	return s, nil
}

// Close takes the socket away.
func (s *Server) Close(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, closeWait)
	defer cancel()
	if s.http.Shutdown(ctx) != nil {
		_ = s.http.Close()
	}
	<-s.served
}

func withCaller(handle func(http.ResponseWriter, *http.Request, Caller)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if caller, ok := r.Context().Value(callerKey{}).(Caller); ok {
			handle(w, r, caller)
		} else {
			http.Error(w, "the caller's user is not known", http.StatusForbidden)
		}
	}
}

func (s *Server) processes(w http.ResponseWriter, _ *http.Request, caller Caller) {
	processes := []Process{}
	for _, snapshot := range s.agent.Snapshots(caller) {
		p := Process{Snapshot: *snapshot}
		for i := range snapshot.Devices {
			d := &snapshot.Devices[i]
			p.Findings = append(p.Findings, findings.Of(snapshot, d))
			for k := range d.Kernels {
				d.Kernels[k].Symbol, d.Kernels[k].Durations = "", buckets.Histogram{}
			}
		}
		processes = append(processes, p)
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(processes) // The caller sees a reply that is cut off.
}

func (s *Server) capture(w http.ResponseWriter, r *http.Request, caller Caller) {
	var want Capture
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRequest)).Decode(&want); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	s.capturing.Lock()
	defer s.capturing.Unlock()
	var sources []activity.Source
	from := want.From
	for _, window := range s.agent.Windows(r.Context(), caller, want) {
		if from = max(from, min(window.From, want.To)); window.HasWork() {
			sources = append(sources, window)
		}
	}
	w.Header().Set(fromHeader, strconv.FormatInt(from, 10))
	w.Header().Set(processesHeader, strconv.Itoa(len(sources)))
	if Record(w, sources...) != nil {
		panic(http.ErrAbortHandler)
	}
}

// Record writes the sources, one after another, as one recording.
func Record(out io.Writer, sources ...activity.Source) error {
	w, err := recording.NewWriter(out)
	var b activity.Batch
	for err == nil && len(sources) > 0 {
		if err = sources[0].Next(&b); err == nil {
			err = w.Write(&b)
		} else if errors.Is(err, io.EOF) {
			sources, err = sources[1:], nil
		}
	}
	if err != nil {
		return err
	}
	return w.Close()
}
