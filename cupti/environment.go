// Package cupti holds what Go knows of NVIDIA's tracing library: the environment that injects the shim into a
// workload, whether a driver is there, and which versions have known faults.
package cupti

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// GraphMode says how CUDA graphs are traced. It is a flag value.
type GraphMode string

// The graph modes.
const (
	// Auto traces every kernel while that is cheap, and otherwise times whole replays and samples their kernels.
	Auto GraphMode = "auto"
	// Kernels traces every kernel of every replay.
	Kernels GraphMode = "kernels"
	// Whole times replays, and does not look inside them.
	Whole GraphMode = "whole"
)

// Set implements pflag.Value.
func (m *GraphMode) Set(text string) error {
	if !slices.Contains([]GraphMode{Auto, Kernels, Whole}, GraphMode(text)) {
		return fmt.Errorf("use %s, %s or %s", Auto, Kernels, Whole)
	}
	*m = GraphMode(text)
	return nil
}

// Type implements pflag.Value.
func (*GraphMode) Type() string { return "mode" }

func (m *GraphMode) String() string { return string(*m) }

// Injection is what a workload must be told for it to be traced.
type Injection struct {
	// Front is the path of the front library.
	Front string
	// Socket is where the agent listens.
	Socket string
	// PauseFile is one that the shim obeys beside the one in the socket's folder. It may be empty.
	PauseFile string
	// Graphs and StallAfter are left to the shim when they are zero.
	Graphs     GraphMode
	StallAfter time.Duration
	// NoPreload leaves LD_PRELOAD alone, so that the front library cannot wrap calls.
	NoPreload bool
}

// Environment returns a copy of base, a list of NAME=value, that injects the shim. Other tools' libraries stay in
// effect. A front library that an enclosing run put there is replaced.
func (in Injection) Environment(base []string) []string {
	env := environment(slices.Clone(base))
	foreign := func(path string) bool { return path != "" && filepath.Base(path) != filepath.Base(in.Front) }

	preload := strings.FieldsFunc(env.get("LD_PRELOAD"), func(r rune) bool { return r == ':' || r == ' ' })
	preload = slices.DeleteFunc(preload, func(path string) bool { return !foreign(path) })
	if !in.NoPreload {
		preload = append(preload, in.Front)
	}
	env.set("LD_PRELOAD", strings.Join(preload, ":"))

	if earlier := env.get("CUDA_INJECTION64_PATH"); foreign(earlier) {
		env.set("GPUSPAN_NEXT_INJECTION", earlier)
	}
	env.set("CUDA_INJECTION64_PATH", in.Front)
	if !foreign(env.get("NVTX_INJECTION64_PATH")) {
		env.set("NVTX_INJECTION64_PATH", in.Front)
	}
	env.set("GPUSPAN_SOCKET", in.Socket)
	if in.PauseFile != "" {
		env.set("GPUSPAN_PAUSE_FILE", in.PauseFile)
	}
	if in.Graphs != "" {
		env.set("GPUSPAN_GRAPHS", string(in.Graphs))
	}
	if in.StallAfter > 0 {
		env.set("GPUSPAN_STALL_AFTER", fmt.Sprintf("%dms", max(1, in.StallAfter.Milliseconds())))
	}
	return env
}

type environment []string

func (e *environment) get(name string) string {
	for _, entry := range *e {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}

// set replaces a variable. The empty value removes it.
func (e *environment) set(name, value string) {
	*e = slices.DeleteFunc(*e, func(entry string) bool { return strings.HasPrefix(entry, name+"=") })
	if value != "" {
		*e = append(*e, name+"="+value)
	}
}
