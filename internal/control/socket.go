package control

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/gpuspan/gpuspan/internal/identity"
)

// DefaultAddress is where agents and their clients meet unless they are told otherwise.
//
// An address is the path of one agent's socket or, with a leading @, a group in the abstract namespace. Each agent
// of a group listens on a name of its own below it, which leaves no file to clean up.
const DefaultAddress = "@gpuspan/control"

// DefaultSocket is where shims connect to a node's agent.
const DefaultSocket = "/run/gpuspan/agent.sock"

// NodeSocket is the socket of the agent that is already there, if there is one.
func NodeSocket() string { return cmp.Or(os.Getenv("GPUSPAN_SOCKET"), DefaultSocket) }

// Beside returns the address of the agent whose shims connect to a socket. Whoever can reach one can reach the other,
// also from a container.
func Beside(socket string) string { return socket + ".control" }

// withNode adds the node's agent to the default address, since it may be in another network namespace or run under
// a service account.
func withNode(address string) []string {
	if address == DefaultAddress {
		return []string{address, Beside(NodeSocket())}
	}
	return []string{address}
}

// ErrTaken means that Listen found its name in use.
var ErrTaken = errors.New("is taken by another agent or a file; stop that agent, or name another socket")

// Listen listens on a Unix socket that any user can connect to; the caller checks each Peer. A leading @ is the
// abstract namespace. A socket file that nothing listens on any more is replaced.
func Listen(network, name string) (*net.UnixListener, error) {
	address, isFile := &net.UnixAddr{Net: network, Name: name}, !isAbstract(name)
	listener, err := net.ListenUnix(network, address)
	if isFile && errors.Is(err, syscall.EADDRINUSE) && isAbandoned(name) && os.Remove(name) == nil {
		listener, err = net.ListenUnix(network, address)
	}
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("%s %w", name, ErrTaken)
	}
	if err == nil && isFile {
		if err := os.Chmod(name, 0o666); err != nil {
			return nil, errors.Join(err, listener.Close())
		}
	}
	return listener, err
}

func isAbstract(name string) bool { return strings.HasPrefix(name, "@") }

// isAbandoned probes with a datagram socket, which a live listener refuses by its type and so never sees.
func isAbandoned(path string) bool {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return false
	}
	conn, err := net.Dial("unixgram", path)
	if err == nil {
		_ = conn.Close()
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}

// Peer returns what the kernel knows of the other end of a connection.
func Peer(conn *net.UnixConn) (identity.Peer, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return identity.Peer{}, err
	}
	var peer *unix.Ucred
	var peerErr error
	err = raw.Control(func(fd uintptr) { peer, peerErr = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	if err = errors.Join(err, peerErr); err != nil {
		return identity.Peer{}, err
	}
	return identity.Peer{PID: int(peer.Pid), UID: int(peer.Uid)}, nil
}

// newSocketAt returns the name for one more agent's socket at an address.
func newSocketAt(address string) string {
	if !isAbstract(address) {
		return address
	}
	return fmt.Sprintf("%s/%d-%.8s", address, os.Getpid(), rand.Text())
}

// socketsAt returns the names of the agents' sockets at an address.
func socketsAt(address string) ([]string, error) {
	if !isAbstract(address) {
		return []string{address}, nil
	}
	table, err := os.ReadFile("/proc/net/unix")
	if err != nil {
		return nil, fmt.Errorf("cannot list agents (give the agent and this command a path in --control): %w", err)
	}
	var names []string
	for line := range strings.Lines(string(table)) {
		if _, member, ok := strings.Cut(strings.TrimSpace(line), " "+address+"/"); ok {
			names = append(names, address+"/"+member)
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}
