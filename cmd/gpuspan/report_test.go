package main

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gpuspan/gpuspan/internal/report"
)

const oneKernelTrace = `{"traceEvents": [{"ph": "X", "cat": "kernel", "name": "only_kernel", "pid": 0, "ts": 1, "dur": 2.5}]}`

func executeReport(args ...string) (string, error) {
	var out bytes.Buffer
	cmd := newReportCommand()
	cmd.SilenceErrors, cmd.SilenceUsage = true, true
	cmd.SetArgs(append([]string{}, args...))
	cmd.SetOut(&out)
	err := cmd.Execute()
	return out.String(), err
}

// inFolderWith changes to a new folder that holds the files.
func inFolderWith(t *testing.T, files map[string]string) {
	t.Helper()
	t.Chdir(t.TempDir())
	for name, content := range files {
		if err := os.WriteFile(name, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

func TestReportWritesEveryViewFromOneReading(t *testing.T) {
	inFolderWith(t, map[string]string{"trace.json": oneKernelTrace})
	t.Setenv("TMPDIR", t.TempDir())
	out, err := executeReport("--json", "--html", "page.html", "--perfetto", "timeline.pftrace", "trace.json")
	var r report.Report
	if err != nil || json.Unmarshal([]byte(out), &r) != nil || r.Devices[0].KernelNs != 2500 {
		t.Fatalf("got %s, %v", out, err)
	}
	for name, want := range map[string]string{"page.html": "</html>", "timeline.pftrace": "only_kernel"} {
		if content, err := os.ReadFile(name); err != nil || !strings.Contains(string(content), want) {
			t.Errorf("%s lacks %q: %v", name, want, err)
		}
	}
	if left, _ := filepath.Glob(os.TempDir() + "/*"); len(left) > 0 {
		t.Errorf("left behind: %q", left)
	}
	if out, err := executeReport("trace.json"); err != nil || !strings.Contains(out, "only_kernel") || !strings.Contains(out, "no steps found") {
		t.Errorf("got %s, %v", out, err)
	}
}

func TestReportThatFailsChangesNoFile(t *testing.T) {
	files := map[string]string{
		"a.json": oneKernelTrace, "b.json": oneKernelTrace, "bare": oneKernelTrace, "cut.json": oneKernelTrace[:30], "old.html": "old",
	}
	inFolderWith(t, files)
	for args, want := range map[string]string{
		"":                            "needs a recording",
		"--html a.json b.json":        "looks like a recording or a trace",
		"--perfetto ./bare bare":      "looks like a recording or a trace",
		"--html old.html cut.json":    "cut off",
		"--html absent/p.html a.json": "--html: open absent/p.html",
	} {
		if out, err := executeReport(strings.Fields(args)...); out != "" || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %q, %v; want %q", args, out, err, want)
		}
	}
	for name, want := range files {
		if got, err := os.ReadFile(name); err != nil || string(got) != want {
			t.Errorf("%s is now %q, %v", name, got, err)
		}
	}
}
