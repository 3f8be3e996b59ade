package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/gpuspan/gpuspan/activity"
	"github.com/gpuspan/gpuspan/internal/htmlreport"
	"github.com/gpuspan/gpuspan/internal/input"
	"github.com/gpuspan/gpuspan/internal/perfetto"
	"github.com/gpuspan/gpuspan/internal/recording"
	"github.com/gpuspan/gpuspan/internal/report"
)

func init() { root.AddCommand(newReportCommand()) }

func newReportCommand() *cobra.Command {
	var asJSON bool
	var htmlPath, perfettoPath string
	cmd := &cobra.Command{
		Use:   "report [--json] [--html F] [--perfetto F] FILE...",
		Short: "Summarize recordings and PyTorch profiler traces",
		Long: "Summarize recordings (*.gpuspan), PyTorch profiler traces (*.json, *.json.gz), or folders of them.\n" +
			"Several files are shown as the ranks of one job.",
		Example: "  gpuspan report run.gpuspan\n  gpuspan report --html job.html traces/",
		RunE: func(cmd *cobra.Command, paths []string) error {
			if len(paths) == 0 {
				return errors.New("report needs a recording, a PyTorch profiler trace, or a folder of them")
			}
			var views []reportView
			for _, view := range []reportView{{"--html", htmlPath, htmlreport.Write}, {"--perfetto", perfettoPath, perfetto.Write}} {
				if view.path != "" {
					views = append(views, view)
				}
			}
			r, err := makeReport(paths, views)
			switch {
			case err != nil:
				return err
			case asJSON:
				return r.WriteJSON(cmd.OutOrStdout())
			}
			return r.WriteText(cmd.OutOrStdout())
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&asJSON, "json", false, "print JSON in place of the summary (GPUSPAN_REPORT_JSON)")
	flags.StringVar(&htmlPath, "html", "", "also write a self-contained page to this `file`")
	flags.StringVar(&perfettoPath, "perfetto", "", "also write the timeline to this `file`, for ui.perfetto.dev")
	flags.Lookup("json").Annotations = map[string][]string{variableAnnotation: {"GPUSPAN_REPORT_JSON"}}
	return cmd
}

// reportView is a file that is written from the records themselves.
type reportView struct {
	flag, path string
	write      func(io.Writer, activity.Source) error
}

// makeReport reads the input once, since it may be a pipe or slow to parse. The views are written from a temporary
// recording of it, so bad input leaves their files as they were.
func makeReport(paths []string, views []reportView) (*report.Report, error) {
	for _, view := range views {
		if err := view.spareInputs(paths); err != nil {
			return nil, err
		}
	}
	in, err := input.Open(paths, input.Options{Progress: os.Stderr, Warn: func(s string) { warnf("%s", s) }})
	if err != nil {
		return nil, err
	}
	defer func() { _ = in.Close() }()
	if len(views) == 0 {
		snapshots, err := input.Aggregate(in, nil)
		return report.New(snapshots), err
	}

	spool, err := os.CreateTemp("", "gpuspan-report-")
	if err != nil {
		return nil, fmt.Errorf("%s needs a temporary file (see TMPDIR): %w", views[0].flag, err)
	}
	defer func() { _ = spool.Close() }()
	writer, err := recording.NewWriter(spool)
	if err = errors.Join(os.Remove(spool.Name()), err); err != nil {
		return nil, err
	}
	snapshots, err := input.Aggregate(recordedSource{in, writer}, nil)
	if err == nil {
		err = writer.Close()
	}
	for _, view := range views {
		if err == nil {
			err = view.writeFrom(spool)
		}
	}
	return report.New(snapshots), err
}

// spareInputs refuses to overwrite a profile, which `--html *.gpuspan` would do to the first.
func (v reportView) spareInputs(paths []string) error {
	target, err := os.Stat(v.path)
	isInput := err == nil && input.HasExtension(v.path)
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil && os.SameFile(info, target) {
			isInput = true
		}
	}
	if isInput {
		return fmt.Errorf("%s takes the name of a new file, and %q looks like a recording or a trace; it was left as it is",
			v.flag, v.path)
	}
	return nil
}

func (v reportView) writeFrom(spool io.ReadSeeker) error {
	if _, err := spool.Seek(0, io.SeekStart); err != nil {
		return err
	}
	source, err := recording.NewReader(spool)
	if err != nil {
		return err
	}
	file, err := os.Create(v.path)
	if err == nil {
		out := bufio.NewWriter(file)
		if err = v.write(out, source); err == nil {
			err = out.Flush()
		}
		err = errors.Join(err, file.Close())
	}
	if err != nil {
		return fmt.Errorf("%s: %w", v.flag, err)
	}
	return nil
}

// recordedSource records the batches that pass through it.
type recordedSource struct {
	activity.Source
	writer *recording.Writer
}

func (s recordedSource) Next(b *activity.Batch) error {
	if err := s.Source.Next(b); err != nil {
		return err
	}
	return s.writer.Write(b)
}
