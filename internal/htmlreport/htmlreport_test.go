package htmlreport

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/gpuspan/gpuspan/activity"
	"github.com/gpuspan/gpuspan/buckets"
	"github.com/gpuspan/gpuspan/internal/report"
	"github.com/gpuspan/gpuspan/internal/timeline"
)

const t0 = 1_800_000_000_000_000_001

type source struct{ left []activity.Batch }

func (s *source) Next(b *activity.Batch) error {
	if len(s.left) == 0 {
		return io.EOF
	}
	*b, s.left = s.left[0], s.left[1:]
	return nil
}

// kernels returns a process that runs n kernels of 600 ns, one each microsecond.
func kernels(id string, n int) activity.Batch {
	b := activity.Batch{Process: &activity.Process{ID: id}, Names: []string{"k"}, Ended: true}
	for i := range int64(n) {
		b.Records = append(b.Records, activity.Record{Kind: activity.Kernel, Name: 1, Start: t0 + i*1000, End: t0 + i*1000 + 600})
	}
	return b
}

// written returns a page, and the JSON embedded in it.
func written(t *testing.T, l limits, batches ...activity.Batch) (html string, r report.Report, d drawing) {
	t.Helper()
	var out bytes.Buffer
	if err := write(&out, &source{batches}, l); err != nil {
		t.Fatal(err)
	}
	for id, into := range map[string]any{"report": &r, "drawn": &d} {
		encoded := regexp.MustCompile(`octet-stream" id="` + id + `">(.*)</script>`).FindSubmatch(out.Bytes())[1]
		unpacked, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, bytes.NewReader(encoded)))
		if err != nil {
			t.Fatal(err)
		}
		if err := json.NewDecoder(unpacked).Decode(into); err != nil {
			t.Fatal(err)
		}
	}
	return out.String(), r, d
}

func TestNoNameReachesTheMarkup(t *testing.T) {
	const name = "</script><blink>"
	b := kernels("a", 1)
	b.Names[0], b.Process.Command = name, name
	html, r, _ := written(t, defaultLimits, b)
	if strings.Contains(html, "blink") || r.Devices[0].Kernels[0].Symbol != name {
		t.Errorf("the name is in the markup, or not in the report: %+v", r.Devices[0].Kernels)
	}
}

func TestALargeInputKeepsTheEndOfEachProcessAndAllFigures(t *testing.T) {
	l := defaultLimits
	l.slices = 1000
	counts := []int{20_000, 100, 5000}
	_, r, d := written(t, l, kernels("a", counts[0]), kernels("b", counts[1]), kernels("c", counts[2]))
	shown := 0
	for i, p := range d.Processes {
		if int(r.Devices[i].KernelCount) != counts[i] {
			t.Errorf("%s: the report has %d kernels, want %d", p.ID, r.Devices[i].KernelCount, counts[i])
		}
		endingLater := counts[i] - int(p.From+399)/1000
		if got := p.Tracks[len(p.Tracks)-1].Rows; !slices.Equal(got, []int{endingLater}) || endingLater < min(counts[i], 300) {
			t.Errorf("%s: rows of %v slices, where %d end after %d", p.ID, got, endingLater, p.From)
		}
		shown += p.Shown
	}
	if shown > l.slices || shown < l.slices*9/10 {
		t.Errorf("%d slices are shown, with a limit of %d", shown, l.slices)
	}
}

func TestSlicesThatFitNoRowAreCounted(t *testing.T) {
	b := kernels("a", 1)
	b.Records = slices.Repeat(b.Records, timeline.MaxRows+5)
	if _, _, d := written(t, defaultLimits, b); d.Processes[0].Crowded != 5 || d.Processes[0].Shown != timeline.MaxRows {
		t.Errorf("got %+v", d.Processes[0])
	}
}

func TestTheSplitOverTimeAddsUpToTheReport(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	var batches []activity.Batch
	for i := range 12 {
		b := kernels(fmt.Sprint(i), 0)
		scale := int64(1000) << (3 * i)
		for range 200 {
			start := t0 + random.Int64N(100*scale)
			kind := []activity.Kind{activity.Kernel, activity.Memset, activity.Replay}[random.IntN(3)]
			b.Records = append(b.Records, activity.Record{Kind: kind, Start: start, End: start + random.Int64N(scale)})
		}
		batches = append(batches, b)
	}
	_, r, d := written(t, limits{slices: 100, points: 1024, allPoints: 4096}, batches...)
	for i, p := range d.Processes {
		split, f := p.GPUs[0].Split, r.Devices[i]
		var sum stateTimes
		for j, bin := range split.Bins {
			sum = addStates(sum, bin)
			if wall := (&buckets.Times{State: bin}).Wall(); wall != split.Width && j > 0 && j < len(split.Bins)-1 {
				t.Fatalf("process %d: bin %d holds %d ns of %d", i, j, wall, split.Width)
			}
		}
		want := stateTimes{f.ComputeNs, f.GraphNs, f.ExposedCommunicationNs, f.ExposedMemoryNs, f.IdleNs, f.UnobservedNs}
		if sum != want || len(split.Bins) > fewestPoints {
			t.Errorf("process %d: %d bins add up to %v, want %v", i, len(split.Bins), sum, want)
		}
	}
}

func TestMergedStepsKeepTheSlowest(t *testing.T) {
	var s steps
	for i, ns := range []int64{1, 9, 1, 1, 1, 1, 1, 7, 8} {
		s.add(&buckets.Step{Number: uint64(i + 1), End: ns}, 4)
	}
	if diff := cmp.Diff([]step{{Number: 2, End: 9}, {Number: 8, End: 7}, {Number: 9, End: 8}}, s.slowest); diff != "" {
		t.Error(diff)
	}
}
