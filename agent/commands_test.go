package agent

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gpuspan/gpuspan/internal/standin"
)

// gpuspan runs the command to its end, and returns its exit status and all that it wrote.
func gpuspan(t *testing.T, control string, args ...string) (status int, output string) {
	t.Helper()
	cmd := standin.Command(t, []string{"GPUSPAN_CONTROL=" + control}, append([]string{standin.Gpuspan(t)}, args...)...)
	written, _ := cmd.CombinedOutput()
	return cmd.ProcessState.ExitCode(), string(written)
}

func TestTheAgentCommandServesTopAndCaptureAndDrains(t *testing.T) {
	socket, control, dir := "@test/"+rand.Text(), "@test/"+rand.Text(), t.TempDir()
	daemon := standin.Start(t, standin.Command(t, nil, standin.Gpuspan(t), "agent", "--log-format=json", "--socket", socket, "--control", control))
	standin.Until(t, "the agent listens", func() bool { return strings.Contains(daemon.Stderr(), "listening") })
	job := workload(t, socket, "RANK=5")
	job.Do("repeat 100 kernel my_kernel 1000")
	job.Do("sync")
	standin.Until(t, "top shows the kernel", func() bool {
		_, page := gpuspan(t, control, "top", "--totals")
		return strings.Contains(page, "my_kernel") && strings.Contains(page, fmt.Sprintf("5 %7d", job.Cmd.Process.Pid))
	})

	soon := time.Now().Add(300 * time.Millisecond).Format(time.RFC3339Nano)
	for name, args := range map[string][]string{"now": nil, "soon": {"--at", soon}} {
		path := filepath.Join(dir, name)
		if status, output := gpuspan(t, control, append([]string{"capture", "--length=10m", path}, args...)...); status != 0 {
			t.Fatal(output)
		}
		file, err := os.ReadFile(path)
		must(t, err)
		equal(t, "kernels captured "+name, kernelCount(read(t, file)[0]), 100)
	}
	before, err := os.ReadFile(filepath.Join(dir, "now"))
	must(t, err)
	status, output := gpuspan(t, control, "capture", "--at=2020-01-01T00:00:00Z", filepath.Join(dir, "now"))
	if after, _ := os.ReadFile(filepath.Join(dir, "now")); status != 1 || !strings.Contains(output, "GPU work") || len(after) != len(before) {
		t.Errorf("a capture of nothing says %q, and leaves %d bytes of %d", output, len(after), len(before))
	}

	must(t, daemon.Cmd.Process.Signal(syscall.SIGTERM))
	daemon.Finish()
	job.Finish()
	var messages []string
	for line := range strings.Lines(daemon.Stderr()) {
		var entry struct{ Msg string }
		must(t, json.Unmarshal([]byte(line), &entry))
		messages = append(messages, entry.Msg)
	}
	equal(t, "the log", messages, []string{"listening", "process connected", "draining", "process ended", "stopped"})
}

func TestCommandsSayWhatIsMissing(t *testing.T) {
	for want, args := range map[string][]string{
		"no agent is running; start":   {"top"},
		"no agent is running":          {"capture", "--at", time.Now().Add(30 * time.Minute).Format(time.RFC3339)},
		"OTEL_EXPORTER_OTLP_ENDPOINT":  {"replay", "any.gpuspan"},
		"cannot save captures in /dev": {"agent", "--socket=@test/" + rand.Text(), "--capture-dir=/dev/null/x"},
		"such as 64MiB":                {"agent", "--socket=@test/" + rand.Text(), "--history=lots"},
	} {
		status, output := gpuspan(t, "@test/"+rand.Text(), args...)
		if status != 1 || !strings.Contains(output, want) || strings.Count(output, "\n") != 1 {
			t.Errorf("%q ends with %d and %q", args, status, output)
		}
	}
}
