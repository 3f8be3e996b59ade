package ring

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"strconv"
	"strings"

	"github.com/gpuspan/gpuspan/activity"
)

// text returns a copy of a C string, as valid UTF-8.
func text(field []byte) string {
	field, _, _ = bytes.Cut(field, []byte{0})
	return strings.ToValidUTF8(string(field), "\uFFFD")
}

// launchers lists the variables that give a rank and the number of ranks, innermost launcher first.
var launchers = []struct{ rank, size string }{
	{"RANK", "WORLD_SIZE"},
	{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
	{"PMI_RANK", "PMI_SIZE"},
	{"SLURM_PROCID", "SLURM_NTASKS"},
}

func (id *identity) process(pid int) *activity.Process {
	variables := map[string]string{}
	for entry := range bytes.SplitSeq(bytes.TrimRight(id.environment[:], "\x00"), []byte{0}) {
		name, value, _ := strings.Cut(text(entry), "=")
		variables[name] = value
	}
	// torchrun's default says nothing.
	if variables["TORCHELASTIC_RUN_ID"] == "none" {
		delete(variables, "TORCHELASTIC_RUN_ID")
	}
	p := &activity.Process{
		ID: hex.EncodeToString(id.id[:]), PID: pid, Started: min(max(id.started, 0), activity.MaxTime-1),
		Host: text(id.host[:]), Command: text(id.command[:]), Tracer: text(id.tracer[:]),
		Job: cmp.Or(variables["GPUSPAN_JOB"], variables["SLURM_JOB_ID"], variables["RAY_JOB_ID"],
			variables["TORCHELASTIC_RUN_ID"]),
		Service: variables["OTEL_SERVICE_NAME"], Resource: variables["OTEL_RESOURCE_ATTRIBUTES"],
		TraceParent: variables["TRACEPARENT"],
	}
	for _, launcher := range launchers {
		if rank, err := strconv.Atoi(variables[launcher.rank]); err == nil && rank >= 0 {
			size, _ := strconv.Atoi(variables[launcher.size])
			p.Rank, p.WorldSize = &rank, max(size, 0)
			break
		}
	}
	return p
}
