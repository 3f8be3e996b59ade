package replay

import (
	"errors"
	"io"
	"slices"
	"testing"
	"time"

	"github.com/gpuspan/gpuspan/activity"
)

type batches []activity.Batch

func (s *batches) Next(b *activity.Batch) error {
	if len(*s) == 0 {
		return io.EOF
	}
	*b, *s = (*s)[0], (*s)[1:]
	return nil
}

func TestEachRunEndsNowAndKeepsItsShape(t *testing.T) {
	const second, day, now = int64(time.Second), int64(24 * time.Hour), int64(2e18)
	process := func(id string, started int64, records ...activity.Record) activity.Batch {
		return activity.Batch{Process: &activity.Process{ID: id, Started: started, TraceParent: "stale", Service: "old"}, Records: records, Ended: true}
	}
	input := batches{
		process("rank0", 9*day, activity.Record{Start: 9*day + second, End: 9*day + 5*second}),
		process("rank1", 9*day, activity.Record{Start: 0, End: 9*day + 3*second, Flags: activity.Unfinished}),
		process("a capture of another day", day, activity.Record{Start: 2 * day, End: 2*day + second}),
	}
	plan, err := Survey(new(slices.Clone(input)))
	if err != nil || plan.Longest() != 4*time.Second {
		t.Fatal(plan.Longest(), err)
	}
	t.Setenv("TRACEPARENT", "fresh")
	t.Setenv("OTEL_SERVICE_NAME", "new")
	shifted := plan.Shift(new(slices.Clone(input)), time.Unix(0, now))
	var b activity.Batch
	for i, want := range [][3]int64{
		{now - 5*second, now - 4*second, now}, {now - 5*second, 0, now - 2*second}, {now - 61*second, now - second, now},
	} {
		if err := shifted.Next(&b); err != nil {
			t.Fatal(err)
		}
		if got := [3]int64{b.Process.Started, b.Records[0].Start, b.Records[0].End}; got != want {
			t.Errorf("%s has the times %v, want %v", input[i].Process.ID, got, want)
		}
		if p := b.Process; p.ID == input[i].Process.ID || p.TraceParent != "fresh" || p.Service != "new" {
			t.Errorf("it is %+v", p)
		}
	}
	if err := shifted.Next(&b); !errors.Is(err, io.EOF) {
		t.Error(err)
	}
}
