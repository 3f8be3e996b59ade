package devices

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ebitengine/purego"
)

const (
	firstGPU   = "GPU-a0a1a2a3-a4a5-a6a7-a8a9-aaabacadaeaf"
	secondGPU  = "GPU-b0b1b2b3-b4b5-b6b7-b8b9-babbbcbdbebf"
	firstSlice = "MIG-c0c1c2c3-c4c5-c6c7-c8c9-cacbcccdcecf"
	thirdSlice = "MIG-c2c3c4c5-c6c7-c8c9-cacb-cccdcecfd0d1"
	mib        = 1 << 20
)

// driver is a stand-in NVML with a state of its own. native/standin/nvml/nvml.c describes its settings.
type driver struct {
	testing.TB
	path, settings string
	held, calls    func() int32
}

func newDriver(t testing.TB, flags ...string) *driver {
	t.Helper()
	folder := t.TempDir()
	d := &driver{TB: t, path: filepath.Join(folder, nvmlLibrary), settings: filepath.Join(folder, "settings")}
	t.Setenv("STANDIN_NVML", d.settings)
	cc := exec.Command("cc", append(flags, "-std=c11", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC",
		"-Iinclude", "nvml/nvml.c", "-o", d.path)...)
	cc.Dir = "../../native/standin"
	if output, err := cc.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	library, err := purego.Dlopen(d.path, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		t.Fatal(err)
	}
	purego.RegisterLibFunc(&d.held, library, "standin_nvml_held")
	purego.RegisterLibFunc(&d.calls, library, "standin_nvml_calls")
	return d
}

// set replaces all the settings at once.
func (d *driver) set(settings ...string) {
	d.Helper()
	if err := os.WriteFile(d.settings+".new", []byte(strings.Join(settings, "\n")), 0o600); err != nil {
		d.Fatal(err)
	}
	if err := os.Rename(d.settings+".new", d.settings); err != nil {
		d.Fatal(err)
	}
}

func (d *driver) load() (source, error) { return openNVML(d.path) }

// monitor returns one that reads anew at each call, and has taken its first samples. It must release all it takes.
func (d *driver) monitor(t testing.TB) *Monitor {
	t.Helper()
	m, err := open(timing{patience: time.Minute}, d.load)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := m.Close(); err != nil || d.held() != 0 {
			t.Errorf("Close gave %v, and left %d things held", err, d.held())
		}
	})
	m.Read()
	return m
}

// series returns a reading's values by name and labels, and checks them against the table.
func series(t testing.TB, r Reading) map[string]float64 {
	t.Helper()
	values := map[string]float64{}
	for _, v := range r.Values {
		key := strings.TrimSpace(fmt.Sprint(v.Metric.Name, " ", strings.Join(v.Labels, " ")))
		if _, twice := values[key]; twice || len(v.Labels) != len(v.Metric.Labels) {
			t.Errorf("%s is there twice, or lacks one of the labels %v", key, v.Metric.Labels)
		}
		values[key] = v.Value
	}
	return values
}
