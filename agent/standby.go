package agent

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/gpuspan/gpuspan/internal/control"
	"github.com/gpuspan/gpuspan/internal/identity"
	"github.com/gpuspan/gpuspan/internal/pause"
	"github.com/gpuspan/gpuspan/internal/ring"
)

// rollCall is how long PauseAlone listens. A shim with no agent tries to connect ten times a second.
const rollCall = 500 * time.Millisecond

// PauseAlone carries out a request at a socket whose agent does not answer. It changes the pause file, and takes the
// agent's place for a moment to give the orders that a file cannot. It reads no record, so the next agent has them all.
func PauseAlone(socket string, want pause.Request) (pause.Outcome, error) {
	path := pause.FileBeside(socket)
	subjects, readers, err := callRoll(socket, path)
	if err != nil {
		return pause.Outcome{}, fmt.Errorf("no agent answers at %s, and only its owner or root can use the switch without it: %w", socket, err)
	}
	outcome, rules, err := pause.NewStore(path).Serve(want, nil, subjects)
	for i, reader := range readers {
		// This fails only for a process that has gone.
		_ = reader.SetPaused(rules.Covering(subjects[i]) != "")
		_ = reader.Close()
	}
	return outcome, err
}

func callRoll(socket, pauseFile string) (subjects []pause.Subject, readers []*ring.Reader, err error) {
	unlock, err := pause.Lock(pauseFile)
	if err != nil {
		return nil, nil, err
	}
	defer unlock()
	listener, err := control.Listen("unixpacket", socket)
	if errors.Is(err, control.ErrTaken) {
		// The agent hangs, or has no control socket. It and the shims still read the file.
		return nil, nil, nil
	}
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = listener.Close() }()
	deadline, node := time.Now().Add(rollCall), identity.Here()
	_ = listener.SetDeadline(deadline)
	var mu sync.Mutex
	var attaching sync.WaitGroup
	for {
		conn, err := listener.AcceptUnix()
		if err != nil {
			break
		}
		attaching.Go(func() {
			peer, peerErr := control.Peer(conn)
			silent := time.AfterFunc(time.Until(deadline)+attachGrace, func() { _ = conn.CloseRead() })
			reader, err := ring.Attach(conn)
			if silent.Stop(); errors.Join(peerErr, err) != nil {
				return
			}
			p, variables := reader.Claims()
			node.Correct(p, variables, peer)
			mu.Lock()
			defer mu.Unlock()
			subjects, readers = append(subjects, pause.Subject{Process: p, Variables: variables}), append(readers, reader)
		})
	}
	attaching.Wait()
	return subjects, readers, nil
}
