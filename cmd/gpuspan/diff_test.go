package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// traceOfSteps writes a PyTorch trace of 30 steps, each with a GEMM of the given length and an optimizer of 100 µs.
func traceOfSteps(t *testing.T, gemmMicroseconds int) string {
	t.Helper()
	var events []string
	now := 1000
	add := func(name string, duration int) {
		events = append(events, fmt.Sprintf(`{"ph":"X","cat":"kernel","name":%q,"pid":0,"tid":7,"ts":%d,"dur":%d,"args":{"device":0,"stream":7}}`,
			name, now, duration))
		now += duration
	}
	for range 30 {
		add("sgemm_128x64", gemmMicroseconds)
		add("adam_kernel", 100)
	}
	path := filepath.Join(t.TempDir(), "trace.json")
	if err := os.WriteFile(path, []byte(`{"traceEvents":[`+strings.Join(events, ",")+`]}`), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func executeDiff(args ...string) (string, error) {
	var out bytes.Buffer
	cmd := newDiffCommand()
	cmd.SilenceErrors, cmd.SilenceUsage = true, true
	cmd.SetOut(&out)
	cmd.SetArgs(args)
	err := cmd.Execute()
	return out.String(), err
}

func TestDiffFailsOnlyOverTheLimit(t *testing.T) {
	fast, slow := traceOfSteps(t, 9900), traceOfSteps(t, 10900)
	for _, c := range []struct {
		args []string
		want error
	}{
		{[]string{fast, slow}, nil},
		{[]string{"--fail-over=5", fast, slow}, regressed},
		{[]string{"--fail-over=9.5%", fast, slow}, regressed},
		{[]string{"--fail-over=10", fast, slow}, nil},
		{[]string{"--fail-over=0", fast, fast}, nil},
		{[]string{"--fail-over=0", slow, fast}, nil},
	} {
		if out, err := executeDiff(c.args...); !errors.Is(err, c.want) || !strings.Contains(out, "A step") {
			t.Errorf("%v: got %v, want %v, with\n%s", c.args, err, c.want, out)
		}
	}
}

func TestDiffPrintsJSONAlsoWhenItFails(t *testing.T) {
	out, err := executeDiff("--json", "--fail-over=5", traceOfSteps(t, 9900), traceOfSteps(t, 10900))
	var result struct {
		Devices []struct {
			Basis   string
			Kernels []struct {
				Name, Verdict string
				DeltaNs       int64 `json:"delta_ns"`
			}
		}
	}
	if decodeErr := json.Unmarshal([]byte(out), &result); decodeErr != nil || !errors.Is(err, regressed) {
		t.Fatal(decodeErr, err)
	}
	if got, want := fmt.Sprint(result.Devices), "[{step [{sgemm_128x64 slower 1000000} {adam_kernel same 0}]}]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestDiffNamesWhatIsWrong(t *testing.T) {
	trace := traceOfSteps(t, 9900)
	for want, args := range map[string][]string{
		"two runs":     {trace},
		"missing.json": {trace, "missing.json"},
		`"five"`:       {"--fail-over=five", trace, trace},
		`"-1"`:         {"--fail-over=-1", trace, trace},
		`"NaN"`:        {"--fail-over=NaN", trace, trace},
		`""`:           {"--fail-over=", trace, trace},
	} {
		if _, err := executeDiff(args...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v: got %v, want it to mention %s", args, err, want)
		}
	}
}
