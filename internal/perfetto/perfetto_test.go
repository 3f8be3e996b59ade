package perfetto

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/gpuspan/gpuspan/activity"
	"github.com/gpuspan/gpuspan/internal/timeline"
)

// t0 has more digits than a float64 keeps.
const t0 = 1_800_000_000_000_000_001

type batches []activity.Batch

func (s *batches) Next(b *activity.Batch) error {
	if len(*s) == 0 {
		return io.EOF
	}
	*b, *s = (*s)[0], (*s)[1:]
	return nil
}

func whole(p *activity.Process, names []string, records ...activity.Record) activity.Batch {
	return activity.Batch{Process: p, Devices: []activity.Device{{UUID: "GPU-1", Model: "H100"}}, Names: names, Records: records, Ended: true}
}

func convert(t *testing.T, window int, src ...activity.Batch) opened {
	t.Helper()
	var out bytes.Buffer
	if err := write(&out, new(batches(src)), window); err != nil {
		t.Fatal(err)
	}
	return open(t, out.Bytes())
}

func TestEveryKindOfRecordIsShown(t *testing.T) {
	got := convert(t, sortWindow, whole(
		&activity.Process{ID: "a", PID: 42, Rank: new(3), Command: "python", Host: "node7", Started: t0},
		[]string{"sgemm", "layer #\x1b[2J"},
		activity.Record{Kind: activity.Kernel, Start: t0 + 100, End: t0 + 203, Name: 1, Lane: 7, Correlation: 5},
		activity.Record{Kind: activity.RangeBegin, Start: t0 + 1, End: t0 + 1, Name: 2, Value: 13, Lane: 9, Correlation: 1},
		activity.Record{Kind: activity.Call, Start: t0 + 10, End: t0 + 20, Lane: 9, Correlation: 5},
		activity.Record{Kind: activity.RangeEnd, Start: t0 + 30, End: t0 + 30, Lane: 9, Correlation: 1},
		activity.Record{Kind: activity.Copy, Start: t0 + 300, End: t0 + 400, Value: 4096, Lane: 8, Flags: activity.Pageable},
		activity.Record{Kind: activity.Replay, Start: t0 + 500, End: t0 + 600, Graph: 1, Lane: 8, Device: 1},
		activity.Record{Kind: activity.Gap, Start: t0 + 700, End: t0 + 800, Value: 6, Detail: uint8(activity.RingFull)},
		activity.Record{Kind: activity.Memset, End: t0 + 900, Lane: 8, Flags: activity.Unfinished},
	))
	const process = "42 rank 3, python on node7"
	type args = map[string]any
	want := []*shown{
		{process + "/Host/Ranges, thread 9", `layer 12\x1b[2J`, "range", t0 + 1, t0 + 30, args{"gpu_ns": uint64(103)}, ""},
		{process + "/Host/Calls, thread 9", "launch", "launch", t0 + 10, t0 + 20, args{"correlation": uint64(5)}, ""},
		{process + "/GPU 0: H100/Stream 7", "sgemm", "gemm", t0 + 100, t0 + 203, args{"correlation": uint64(5), "symbol": "sgemm"}, "launch"},
		{process + "/GPU 0: H100/Stream 8", "copy host to device", "memory", t0 + 300, t0 + 400, args{"bytes": uint64(4096), "note": "pageable memory"}, ""},
		{process + "/GPU 1/Stream 8", "graph replay", "graph", t0 + 500, t0 + 600, args{}, ""},
		{process + "/Host/Unobserved", "gap: ring full", "unobserved", t0 + 700, t0 + 800, args{"lost_records": uint64(6)}, ""},
		{process + "/GPU 0: H100/Stream 8", "memset", "memory", t0 + 900, t0 + 900, args{"note": "unfinished, so its real end is not known"}, ""},
	}
	if diff := cmp.Diff(want, got.slices); diff != "" {
		t.Error(diff)
	}
}

func TestOverlappingSlicesKeepTheirTimesInAnyOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, window := range []int{1, 50, sortWindow} {
		for _, longest := range []int64{3, 40, 2000} {
			var records []activity.Record
			var want, got []string
			for i := range uint64(500) {
				start := t0 + random.Int64N(1000)
				end := start + random.Int64N(longest)
				records = append(records, activity.Record{Kind: activity.Memset, Start: start, End: end, Value: i})
				want = append(want, fmt.Sprint(i, start, end))
			}
			for _, s := range convert(t, window, whole(&activity.Process{ID: "a"}, nil, records...)).slices {
				got = append(got, fmt.Sprint(s.Args["bytes"], s.Start, s.End))
			}
			slices.Sort(want)
			slices.Sort(got)
			if diff := cmp.Diff(want, got); diff != "" {
				t.Fatalf("window %d, durations below %d: %s", window, longest, diff)
			}
		}
	}
}

func TestSlicesThatOnlyTouchShareOneTrack(t *testing.T) {
	var records []activity.Record
	for i := int64(2 * timeline.MaxRows); i > 0; i-- {
		records = append(records, activity.Record{Kind: activity.Memset, Start: t0 + i, End: t0 + i + 1})
	}
	if got := convert(t, sortWindow, whole(&activity.Process{ID: "a"}, nil, records...)); len(got.tracks) != 3 {
		t.Errorf("want a process, a GPU and a stream, got %v", got.tracks)
	}
}

func TestRanksThatShareAPIDAndCorrelationsStayApart(t *testing.T) {
	rank := func(n int, call string) activity.Batch {
		return whole(&activity.Process{ID: call, PID: 1, Rank: &n}, []string{call},
			activity.Record{Kind: activity.Call, Name: 1, Start: t0 + int64(n), End: t0 + 5, Correlation: 1},
			activity.Record{Kind: activity.Memset, Start: t0 + 10 + int64(n), End: t0 + 20, Correlation: 1})
	}
	var got []string
	for _, s := range convert(t, sortWindow, rank(0, "first"), rank(1, "second")).slices[2:] {
		got = append(got, s.Track+" from "+s.From)
	}
	want := []string{"1 rank 0, process/GPU 0: H100/Stream 0 from first", "5000001 rank 1, process (pid 1)/GPU 0: H100/Stream 0 from second"}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

type fullDisk struct{}

var errFull = errors.New("disk full")

func (fullDisk) Write([]byte) (int, error) { return 0, errFull }

func TestAFailedWriteEndsTheReading(t *testing.T) {
	batch := activity.Batch{Process: &activity.Process{ID: "a"}, Records: slices.Repeat([]activity.Record{{Kind: activity.Memset, Start: t0, End: t0}}, 1000)}
	src := batches(slices.Repeat([]activity.Batch{batch}, 100))
	if err := write(fullDisk{}, &src, 100); !errors.Is(err, errFull) || len(src) == 0 {
		t.Errorf("got %v, with %d batches unread", err, len(src))
	}
}
