package kernelname_test

import (
	"path/filepath"
	"testing"

	"github.com/gpuspan/gpuspan/activity"
	"github.com/gpuspan/gpuspan/internal/input"
	"github.com/gpuspan/gpuspan/internal/kernelname"
)

func TestRealKernelsHaveClassesAndDistinctNames(t *testing.T) {
	paths, _ := filepath.Glob("../../../shared/traces/*.json.gz")
	if len(paths) == 0 {
		t.Skip("the shared traces are absent")
	}
	in, err := input.Open(paths, input.Options{})
	if err != nil {
		t.Fatal(err)
	}
	snapshots, err := input.Aggregate(in, nil)
	if err != nil {
		t.Fatal(err)
	}
	for i, s := range snapshots {
		for _, d := range s.Devices {
			var all int64
			for _, k := range d.Kernels {
				all += k.Ns
				if name, _ := kernelname.Describe(k.Symbol); name != k.Name {
					t.Errorf("%s: two kernels are called %s", paths[i], name)
				}
			}
			share := float64(d.Classes[activity.Other].Ns) / float64(all)
			if t.Logf("%s: %.2f%% other", filepath.Base(paths[i]), 100*share); share >= 0.05 {
				t.Fail()
			}
		}
	}
}
