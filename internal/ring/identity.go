package ring

import (
	"bytes"
	"encoding/hex"
	"strings"

	"github.com/gpuspan/gpuspan/activity"
	who "github.com/gpuspan/gpuspan/internal/identity"
)

// text returns a copy of a C string, as valid UTF-8.
func text(field []byte) string {
	field, _, _ = bytes.Cut(field, []byte{0})
	return strings.ToValidUTF8(string(field), "\uFFFD")
}

func (id *identity) variables() who.Variables {
	variables := who.Variables{}
	for entry := range bytes.SplitSeq(bytes.TrimRight(id.environment[:], "\x00"), []byte{0}) {
		name, value, _ := strings.Cut(text(entry), "=")
		variables[name] = value
	}
	return variables
}

func (id *identity) process(pid int) *activity.Process {
	p := &activity.Process{
		ID: hex.EncodeToString(id.id[:]), PID: pid, Started: min(max(id.started, 0), activity.MaxTime-1),
		Host: text(id.host[:]), Command: text(id.command[:]), Tracer: text(id.tracer[:]),
	}
	id.variables().Describe(p)
	return p
}

// Resumed reports whether an earlier agent has read from the ring. Ask before Next.
func (r *Reader) Resumed() bool { return r.tail != 0 }

// Claims returns what the process says of itself: the Process of its batches, which the caller may correct until it
// passes one on, and the variables that the shim shares.
func (r *Reader) Claims() (*activity.Process, who.Variables) {
	id := r.ring.identity
	return r.process, id.variables()
}
