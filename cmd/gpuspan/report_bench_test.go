package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/klauspost/compress/gzip"

	"github.com/gpuspan/gpuspan/internal/report"
)

// BenchmarkReportOfAGigabyteTrace runs the built command and Python's json.load in turn on one file. Python needs
// about 4 GiB of memory.
func BenchmarkReportOfAGigabyteTrace(b *testing.B) {
	const kernelsPerCopy = 2700
	trace, binary := filepath.Join(b.TempDir(), "trace.json"), filepath.Join(b.TempDir(), "gpuspan")
	copies, err := repeatTrace("../../../shared/traces/nccl.json.gz", trace, 1e9)
	if errors.Is(err, os.ErrNotExist) {
		b.Skip("the real traces are not in ../shared/traces")
	} else if err != nil {
		b.Fatal(err)
	}
	new(commandCost).run(b, "go", "build", "-o", binary, ".")

	var ours, python commandCost
	for b.Loop() {
		var r report.Report
		err := json.Unmarshal(ours.run(b, binary, "report", "--json", trace), &r)
		if err != nil || r.Devices[0].KernelCount != uint64(copies*kernelsPerCopy) {
			b.Fatalf("the report is wrong: %v", err)
		}
		python.run(b, "python3", "-c", "import json, os, sys; trace = json.load(open(sys.argv[1])); os._exit(0)", trace)
	}
	b.ReportMetric(float64(ours.wall)/float64(b.N), "ns/op")
	b.ReportMetric(float64(python.wall)/float64(ours.wall), "python/ours-wall")
	b.ReportMetric(float64(python.user+python.system)/float64(ours.user+ours.system), "python/ours-cpu")
	b.ReportMetric(float64(python.user)/float64(ours.user), "python/ours-user")
	b.ReportMetric(float64(ours.peakKiB)/1024, "peak-MiB")
	b.ReportMetric(float64(python.peakKiB)/1024, "python-peak-MiB")
}

// commandCost sums the cost of runs of a command.
type commandCost struct {
	wall, user, system time.Duration
	peakKiB            int64
}

func (c *commandCost) run(b *testing.B, name string, args ...string) []byte {
	b.Helper()
	cmd := exec.CommandContext(b.Context(), name, args...)
	cmd.Stderr = os.Stderr
	began := time.Now()
	out, err := cmd.Output()
	if err != nil {
		b.Fatal(err)
	}
	c.wall += time.Since(began)
	c.user += cmd.ProcessState.UserTime()
	c.system += cmd.ProcessState.SystemTime()
	if usage, ok := cmd.ProcessState.SysUsage().(*syscall.Rusage); ok {
		c.peakKiB = max(c.peakKiB, usage.Maxrss)
	}
	return out
}

// repeatTrace writes a trace's events again and again until they reach a size, each copy a second later and with
// correlation ids of its own.
func repeatTrace(from, to string, size int) (copies int, err error) {
	zipped, err := os.ReadFile(from)
	if err != nil {
		return 0, err
	}
	unzipped, err := gzip.NewReader(bytes.NewReader(zipped))
	if err != nil {
		return 0, err
	}
	text, err := io.ReadAll(unzipped)
	var fields struct{ TraceEvents json.RawMessage }
	if err = errors.Join(err, json.Unmarshal(text, &fields)); err != nil {
		return 0, err
	}
	head, tail, _ := bytes.Cut(text, fields.TraceEvents)
	events := fields.TraceEvents[1 : len(fields.TraceEvents)-1]
	numbers := regexp.MustCompile(`"(?:ts|correlation)": (\d+)`).FindAllSubmatchIndex(events, -1)

	file, err := os.Create(to)
	if err != nil {
		return 0, err
	}
	out := bufio.NewWriter(file) // Flush returns the first error of any write.
	for before := string(head) + "["; copies*len(events) < size; before, copies = ",", copies+1 {
		_, _ = out.WriteString(before)
		written := 0
		for _, at := range numbers {
			number, _ := strconv.Atoi(string(events[at[2]:at[3]]))
			_, _ = fmt.Fprintf(out, "%s%d", events[written:at[2]], number+copies*1_000_000)
			written = at[3]
		}
		_, _ = out.Write(events[written:])
	}
	_, _ = fmt.Fprintf(out, "]%s", tail)
	return copies, errors.Join(out.Flush(), file.Close())
}
