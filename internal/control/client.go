package control

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"sync"
	"syscall"

	"github.com/gpuspan/gpuspan/activity"
	"github.com/gpuspan/gpuspan/internal/recording"
	"github.com/gpuspan/gpuspan/internal/text"
)

// ErrNoAgent means that nothing listens at the address.
var ErrNoAgent = errors.New("no agent is running; start the job with gpuspan run, or start gpuspan agent")

// Processes returns the running processes of all agents at an address, in the order of Compare. With an error it
// returns those of the agents that answered.
func Processes(ctx context.Context, address string) ([]Process, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	lists, err := askAll(ctx, withNode(address), http.MethodGet, processesPath, nil, func(r *http.Response) (list []Process, err error) {
		if err := json.NewDecoder(r.Body).Decode(&list); err != nil {
			return nil, err
		}
		if slices.ContainsFunc(list, isMalformed) {
			return nil, errors.New("its answer is malformed")
		}
		return list, nil
	})
	processes := slices.Concat(lists...)
	slices.SortFunc(processes, func(a, b Process) int { return Compare(a.Process, b.Process) })
	return processes, err
}

func isMalformed(p Process) bool {
	for i := range p.Devices {
		for k := range p.Devices[i].Kernels {
			if p.Devices[i].Kernels[k].Class >= activity.NumClasses {
				return true
			}
		}
	}
	return p.Process == nil || len(p.Findings) != len(p.Devices)
}

// Captured is one agent's part of a capture.
type Captured struct {
	activity.Source
	// From is later than was asked for if the history of some process does not reach back that far.
	From int64
	// Processes counts those in the source, which all have GPU work.
	Processes int
}

// Fetch captures from all agents at an address, at the same moment. With an error it returns the parts of the agents
// that answered.
func Fetch(ctx context.Context, address string, want Capture) ([]Captured, error) {
	ctx, cancel := context.WithTimeout(ctx, captureTimeout)
	defer cancel()
	request, err := json.Marshal(want)
	if err != nil {
		return nil, err
	}
	return askAll(ctx, withNode(address), http.MethodPost, capturePath, request, func(r *http.Response) (c Captured, err error) {
		file, err := io.ReadAll(r.Body)
		if err != nil {
			return c, err
		}
		if _, err := fmt.Sscan(r.Header.Get(fromHeader)+" "+r.Header.Get(processesHeader), &c.From, &c.Processes); err != nil {
			return c, err
		}
		c.Source, err = recording.NewReader(bytes.NewReader(file))
		return c, err
	})
}

// askAll makes one request of every agent at the addresses, all at once. An agent that is at two answers once.
func askAll[T any](ctx context.Context, addresses []string, method, path string, body []byte, read func(*http.Response) (T, error),
) (answers []T, err error) {
	var sockets []string
	for _, address := range addresses {
		found, err := socketsAt(address)
		if err != nil {
			return nil, err
		}
		sockets = append(sockets, found...)
	}
	var answered sync.Map
	readOnce := func(r *http.Response) (none T, err error) {
		if id := r.Header.Get(agentHeader); id != "" {
			if _, again := answered.LoadOrStore(id, true); again {
				return none, ErrNoAgent
			}
		}
		return read(r)
	}
	var mu sync.Mutex
	var asking sync.WaitGroup
	for _, socket := range sockets {
		asking.Go(func() {
			answer, askErr := ask(ctx, socket, method, path, bytes.NewReader(body), readOnce)
			mu.Lock()
			defer mu.Unlock()
			if askErr == nil {
				answers = append(answers, answer)
			} else if err == nil && !errors.Is(askErr, ErrNoAgent) {
				err = fmt.Errorf("the agent at %s: %w", text.Printable(socket), askErr)
			}
		})
	}
	asking.Wait()
	if err == nil && len(answers) == 0 {
		err = ErrNoAgent
	}
	return answers, err
}

func ask[T any](ctx context.Context, socket, method, path string, body io.Reader, read func(*http.Response) (T, error),
) (answer T, err error) {
	client := http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx, socket) },
	}}
	request, err := http.NewRequestWithContext(ctx, method, "http://agent"+path, body)
	if err != nil {
		return answer, err
	}
	response, err := client.Do(request)
	if err != nil {
		return answer, errors.Unwrap(err) // The URL means nothing to the user.
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode == http.StatusConflict {
		cause, _ := io.ReadAll(io.LimitReader(response.Body, maxRequest))
		return answer, errors.New(text.Printable(string(bytes.TrimSpace(cause))))
	}
	if response.StatusCode != http.StatusOK {
		return answer, fmt.Errorf("it answers with status %d; it may be another version of gpuspan", response.StatusCode)
	}
	return read(response)
}

// dial gives ErrNoAgent for an agent that has gone. Anyone can take an abstract name, so it also does for one of
// another user than root, unless we are root.
func dial(ctx context.Context, socket string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialUnix(ctx, "unix", nil, &net.UnixAddr{Net: "unix", Name: socket})
	if errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ENOENT) {
		return nil, ErrNoAgent
	}
	if err != nil {
		return nil, err
	}
	peer, err := Peer(conn)
	if self := os.Geteuid(); err == nil && isAbstract(socket) && self != 0 && peer.UID != 0 && peer.UID != self {
		err = ErrNoAgent
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}
