package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuspan/gpuspan/agent"
	"github.com/gpuspan/gpuspan/internal/input"
	"github.com/gpuspan/gpuspan/internal/replay"
	"github.com/gpuspan/gpuspan/internal/text"
)

func init() {
	root.AddCommand(&cobra.Command{
		Use:   "replay FILE...",
		Short: "Send recordings and PyTorch traces over OTLP, as if they had just ended",
		Long: "Send recordings, PyTorch profiler traces and folders of them over OTLP, as if they had just ended.\n\n" +
			"The standard OTEL_* variables say where to.",
		Example: "  OTEL_EXPORTER_OTLP_ENDPOINT=http://localhost:4318 gpuspan replay train.gpuspan",
		Args:    cobra.MinimumNArgs(1),
		RunE:    func(_ *cobra.Command, paths []string) error { return replayFiles(paths) },
	})
}

func replayFiles(paths []string) error {
	a, err := agent.New(agent.Config{Control: agent.NoControl})
	if err != nil {
		return err
	}
	length, err := feedShifted(a, paths)
	result, shutdownErr := a.Shutdown(context.Background())
	if err := cmp.Or(result.ExportError, err, shutdownErr); err != nil {
		return err
	}
	warnf("sent %s, covering the last %s", countProcesses(len(result.Snapshots)), text.Duration(int64(length)))
	return nil
}

// feedShifted reads the files twice: to find when they end, which also finds damage before anything is sent, and to
// send them.
func feedShifted(a *agent.Agent, paths []string) (time.Duration, error) {
	if exporting, err := a.Exporting(); !exporting {
		return 0, cmp.Or(err, errors.New("there is nowhere to send to; set OTEL_EXPORTER_OTLP_ENDPOINT, "+
			"and neither OTEL_SDK_DISABLED=true nor both exporters to none"))
	}
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil && !info.IsDir() && !info.Mode().IsRegular() {
			return 0, fmt.Errorf("%s is a pipe or a device, and replay reads its input twice; save it to a file first",
				text.Printable(path))
		}
	}
	first, err := input.Open(paths, input.Options{Progress: os.Stderr, Warn: func(line string) { warnf("%s", line) }})
	if err != nil {
		return 0, err
	}
	defer first.Close()
	plan, err := replay.Survey(first)
	if err != nil {
		return 0, err
	}
	second, err := input.Open(paths, input.Options{Progress: os.Stderr})
	if err != nil {
		return 0, err
	}
	defer second.Close()
	return plan.Longest(), a.Consume(plan.Shift(second, time.Now()))
}

func countProcesses(n int) string {
	if n == 1 {
		return "1 process"
	}
	return fmt.Sprintf("%d processes", n)
}
