package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuspan/gpuspan/activity"
	"github.com/gpuspan/gpuspan/internal/control"
	"github.com/gpuspan/gpuspan/internal/launch"
	"github.com/gpuspan/gpuspan/internal/text"
)

// furthestAt keeps a mistyped time from waiting for ever.
const furthestAt = time.Hour

type captureOptions struct {
	address *string
	length  time.Duration
	at      string
	pids    []int
}

func init() {
	var o captureOptions
	cmd := &cobra.Command{
		Use:   "capture [FILE]",
		Short: "Save the last seconds of GPU activity as a recording",
		Long: "Save the last seconds of every process under gpuspan run or gpuspan agent as a recording.\n\n" +
			"FILE may have {host}, {job}, {rank} and {pid} in it. The default is capture-{host}-TIME.gpuspan.",
		Example: "  gpuspan capture spike.gpuspan\n  srun --overlap gpuspan capture --at 14:32:10",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return o.capture(cmd.Context(), cmp.Or(args...))
		},
	}
	o.address = addControlFlag(cmd.Flags())
	cmd.Flags().DurationVar(&o.length, "length", 5*time.Second, "how much to save")
	cmd.Flags().StringVar(&o.at, "at", "",
		"end at this past or future `time`, not now: 14:32:10, 2027-01-31T14:32:10Z or Unix seconds")
	cmd.Flags().IntSliceVar(&o.pids, "pid", nil, "save only these processes")
	root.AddCommand(cmd)
}

func (o *captureOptions) capture(ctx context.Context, pattern string) error {
	if o.length <= 0 {
		return errors.New("--length must be above zero")
	}
	end, err := parseMoment(o.at, time.Now())
	if err != nil {
		return err
	}
	if wait := time.Until(end); wait > 0 {
		if _, err := control.Processes(ctx, *o.address); errors.Is(err, control.ErrNoAgent) {
			return err
		}
		warnf("waiting %s until %s", text.Duration(int64(wait)), end.Format(time.TimeOnly))
		time.Sleep(time.Until(end))
	}
	want := control.Capture{From: max(0, end.UnixNano()-int64(o.length)), To: end.UnixNano(), PIDs: o.pids}
	parts, fetchErr := control.Fetch(ctx, *o.address, want)
	var sources []activity.Source
	processes, from := 0, want.From
	for _, part := range parts {
		sources, processes, from = append(sources, part), processes+part.Processes, max(from, part.From)
	}
	const remedy = "capture sooner, or give the agent more --history"
	switch {
	case processes == 0 && from > want.From:
		return errors.New("the history does not reach back that far; " + remedy)
	case processes == 0:
		return cmp.Or(fetchErr, fmt.Errorf("no process that you may see has GPU work in the %s before %s", o.length,
			end.Format(time.DateTime)))
	}
	name, err := saveCapture(cmp.Or(pattern, "capture-{host}-"+end.UTC().Format("20060102T150405Z")+".gpuspan"), sources)
	if err != nil {
		return err
	}
	warnf("saved %s to %s", countProcesses(processes), text.Printable(name))
	if from > want.From {
		warnf("the history of some process has only the last %s of the %s; %s", text.Duration(want.To-from), o.length, remedy)
	}
	return fetchErr
}

func saveCapture(pattern string, sources []activity.Source) (name string, err error) {
	files, err := launch.ThisTask().Create(pattern)
	if err != nil {
		return "", err
	}
	return files[0].Name(), errors.Join(control.Record(files[0], sources...), files[0].Close())
}

// parseMoment reads the value of --at. A time of day is the nearest such moment.
func parseMoment(value string, now time.Time) (moment time.Time, err error) {
	if value == "" {
		return now, nil
	}
	if seconds, err := strconv.ParseFloat(value, 64); err == nil && seconds > 1e9 && seconds < 9e9 {
		moment = time.UnixMicro(int64(math.Round(seconds * 1e6)))
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", time.DateTime} {
		if t, err := time.ParseInLocation(layout, value, now.Location()); err == nil {
			moment = t
		}
	}
	for _, layout := range []string{time.TimeOnly, "15:04"} {
		for day := -1; day <= 1; day++ {
			date := now.AddDate(0, 0, day).Format(time.DateOnly)
			t, err := time.ParseInLocation(time.DateOnly+" "+layout, date+" "+value, now.Location())
			if err == nil && t.Sub(now).Abs() < moment.Sub(now).Abs() {
				moment = t
			}
		}
	}
	switch {
	case moment.IsZero():
		return moment, fmt.Errorf("--at %q is not a time; write 14:32:10, 2027-01-31T14:32:10Z or Unix seconds", value)
	case moment.Sub(now) > furthestAt:
		return moment, fmt.Errorf("--at %s is %s from now, and capture waits an hour at most; check its time zone", value,
			text.Duration(int64(moment.Sub(now))))
	}
	return moment, nil
}
