package agent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpuspan/gpuspan/internal/control"
	"github.com/gpuspan/gpuspan/internal/ring"
)

const (
	// attachGrace is how long Shutdown waits for a process that has connected to send its ring.
	attachGrace = 200 * time.Millisecond
	// acceptPause follows a failed accept, such as one for lack of file descriptors.
	acceptPause  = 100 * time.Millisecond
	keptDeclined = 1024
)

// accept serves the processes that connect, until Shutdown sets the listener's deadline.
func (a *Agent) accept() {
	for {
		conn, err := a.listener.AcceptUnix()
		if errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
		if err != nil {
			a.log.Error("cannot accept a process", "error", err)
			time.Sleep(acceptPause)
			continue
		}
		a.readers.Go(func() { a.serve(conn) })
	}
	if err := errors.Join(a.acceptWaiting(), a.listener.Close()); err != nil {
		a.log.Error("cannot accept the last processes", "error", err)
	}
}

// acceptWaiting serves the connections in the listen queue. A short job may have come and gone while it was there.
func (a *Agent) acceptWaiting() error {
	raw, err := a.listener.SyscallConn()
	if err != nil {
		return err
	}
	var waiting []*os.File
	err = raw.Control(func(listener uintptr) {
		// This refuses new connections, so the queue runs out.
		_ = unix.Shutdown(int(listener), unix.SHUT_RD)
		for {
			fd, _, err := unix.Accept4(int(listener), unix.SOCK_CLOEXEC)
			if err != nil {
				return
			}
			waiting = append(waiting, os.NewFile(uintptr(fd), "process"))
		}
	})
	for _, file := range waiting {
		conn, connErr := net.FileConn(file)
		if conn, ok := conn.(*net.UnixConn); ok {
			a.readers.Go(func() { a.serve(conn) })
		}
		err = errors.Join(err, connErr, file.Close())
	}
	return err
}

// serve reads one process's ring to its end.
func (a *Agent) serve(conn *net.UnixConn) {
	peer, err := control.Peer(conn)
	if err == nil && !a.config.AnyUser && a.owner != 0 && int(peer.Uid) != a.owner {
		err = fmt.Errorf("it belongs to user %d, and this agent serves only user %d; "+
			"run both as one user, or use gpuspan agent --any-user", peer.Uid, a.owner)
	}
	if err != nil {
		_ = conn.Close()
		a.decline(Declined{PID: int(peer.Pid), Reason: err.Error()})
		return
	}
	reader, err := a.attach(conn)
	if declined, ok := errors.AsType[*ring.Declined](err); ok {
		a.decline(Declined{PID: declined.PID, Reason: declined.Reason})
		return
	}
	if err != nil {
		a.decline(Declined{PID: int(peer.Pid), Reason: err.Error()})
		return
	}
	defer context.AfterFunc(a.stopping, reader.Stop)()
	if err := errors.Join(a.read(reader, origin{uid: int(peer.Uid)}), reader.Close()); err != nil {
		a.log.Error("cannot read a ring", "pid", peer.Pid, "error", err)
	}
}

// attach is ring.Attach, with a silent peer cut off soon after Shutdown.
func (a *Agent) attach(conn *net.UnixConn) (*ring.Reader, error) {
	attached := make(chan struct{})
	defer close(attached)
	defer context.AfterFunc(a.stopping, func() {
		select {
		case <-attached:
		case <-time.After(attachGrace):
			_ = conn.CloseRead()
		}
	})()
	return ring.Attach(conn)
}

// decline notes a process once, though a shim that is turned away keeps trying.
func (a *Agent) decline(d Declined) {
	a.mu.Lock()
	known := slices.Contains(a.declined, d)
	if !known {
		a.declined = append(a.declined[max(0, len(a.declined)-keptDeclined+1):], d)
	}
	a.mu.Unlock()
	if !known {
		a.log.Info("a process is not traced", "pid", d.PID, "reason", d.Reason)
	}
}
