package input

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/klauspost/compress/gzip"

	"github.com/gpuspan/gpuspan/activity"
	"github.com/gpuspan/gpuspan/buckets"
)

const realTraces = "../../../shared/traces"

// expectedFigures returns, for each real trace, totals that were worked out independently.
func expectedFigures(t testing.TB) (figures map[string]map[string]int64) {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(realTraces, "expected.json"))
	if errors.Is(err, os.ErrNotExist) {
		t.Skip("the real traces are not in " + realTraces)
	}
	must(t, errors.Join(err, json.Unmarshal(data, &figures)))
	return figures
}

func plainTrace(t testing.TB, name string) []byte {
	t.Helper()
	file, err := os.Open(filepath.Join(realTraces, name))
	must(t, err)
	unzipped, err := gzip.NewReader(file)
	must(t, err)
	plain, err := io.ReadAll(unzipped)
	must(t, errors.Join(err, file.Close()))
	return plain
}

func TestRealTracesGiveTheExpectedFigures(t *testing.T) {
	for name, want := range expectedFigures(t) {
		snapshots, _, err := load(filepath.Join(realTraces, name))
		must(t, err)
		s, d := snapshots[0], snapshots[0].Devices[0]
		got := map[string]int64{
			"compute_ns": d.Active.State[buckets.Compute], "exposed_communication_ns": d.Active.State[buckets.Communication],
			"exposed_memory_ns": d.Active.State[buckets.Memory], "overlapped_communication_ns": d.Active.Overlapped,
		}
		for _, k := range d.Kernels {
			got["kernel_count"] += int64(k.Count)
			got["kernel_ns"] += k.Ns
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
		if wall := d.Active.Wall(); wall != d.Last-d.First || d.Active.State[buckets.Unobserved] > 0 || s.Late > 0 || len(s.Devices) > 1 {
			t.Errorf("%s: %+v over %d ns, %d late, %d devices", name, d.Active, d.Last-d.First, s.Late, len(s.Devices))
		}
		if other := d.Classes[activity.Other].Ns; other*20 >= got["kernel_ns"] {
			t.Errorf("%s: %d of %d ns have no class", name, other, got["kernel_ns"])
		}
	}
}

func TestRecordingsOfRealTracesAreLosslessAndATwentiethTheSize(t *testing.T) {
	for name := range expectedFigures(t) {
		path := filepath.Join(realTraces, name)
		file := recorded(t, path)
		ratio := len(plainTrace(t, name)) / len(file)
		if t.Logf("%s: %d bytes, %d times smaller", name, len(file), ratio); ratio < 20 {
			t.Fail()
		}
		both, _, err := load(path, oneFile(t, file))
		must(t, err)
		both[1].Process.ID = both[0].Process.ID
		if diff := cmp.Diff(both[0], both[1]); diff != "" {
			t.Errorf("%s (-trace +recording):\n%s", name, diff)
		}
	}
}
