package pause

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gpuspan/gpuspan/activity"
	"github.com/gpuspan/gpuspan/internal/identity"
)

func must[T any](t *testing.T) func(T, error) T {
	return func(value T, err error) T {
		t.Helper()
		if err != nil {
			t.Error(err)
		}
		return value
	}
}

func TestWhatARuleCovers(t *testing.T) {
	p := Subject{&activity.Process{ID: "abc", Job: "my job", SlurmJob: "7", User: new(42)}, identity.Variables{"RANK": "3"}}
	for rule, want := range map[Rule]bool{
		"all": true, "job my job": true, "job 7": true, "process abc": true, "RANK=3": true, "user 42 all": true, "user 42 job 7": true,
		"ALL": false, "job my": false, "process ab": false, "RANK=": false, "OTHER=": false, "user 4 all": false, "user 42": false,
	} {
		if rule.Covers(p) != want {
			t.Errorf("%q gives %v", rule, !want)
		}
	}
}

func TestLinesWrittenByHandAreKept(t *testing.T) {
	path, rules := filepath.Join(t.TempDir(), "paused"), must[Rules](t)
	store := NewStore(path)
	rules(store.Copy(Rules{"job watched", "# no rule"}))
	rules(store.Apply(Change{Rules: Rules{Job("set")}}))
	text := must[[]byte](t)(os.ReadFile(path))
	if err := os.WriteFile(path, append(text, "# why\r\nTEAM=a\r\n"...), 0o644); err != nil {
		t.Fatal(err)
	}
	if got := rules(NewStore(path).Copy(nil)); !slices.Equal(got, Rules{"job set", "TEAM=a"}) {
		t.Errorf("got %q", got)
	}
	if file := rules(Read(path)); !slices.Contains(file, "SLURM_JOB_ID=set") || slices.Contains(file, "SLURM_JOB_ID=watched") {
		t.Errorf("shims read %q", file)
	}
	rules(store.Apply(Change{Resume: true, Rules: Rules{All}}))
	if file := rules(Read(path)); !slices.Equal(file, Rules{"# why"}) {
		t.Errorf("resuming leaves %q", file)
	}
}

func TestAUserChangesNothingForOthers(t *testing.T) {
	path := filepath.Join(t.TempDir(), "paused")
	store := NewStore(path)
	before := must[Rules](t)(store.Apply(Change{Rules: Rules{Job("roots")}}))
	for _, key := range []string{"x\nall", "x\rall", "x\x00", "x ", strings.Repeat("x", 300)} {
		if got, err := store.Apply(Change{Rules: Rules{Job(key)}, User: new(42)}); err == nil || !slices.Equal(got, before) {
			t.Errorf("the job %q gives %q, %v", key, got, err)
		}
	}
	for i := range 300 {
		_, _ = store.Apply(Change{Rules: Rules{Job(fmt.Sprint(strings.Repeat("x", 200), i))}, User: new(i % 5)})
	}
	must[Rules](t)(store.Apply(Change{Rules: Rules{All}}))
	if text := must[[]byte](t)(os.ReadFile(path)); len(text) > largestFile || strings.Contains(string(text), "=xxx") {
		t.Errorf("shims get %d bytes, or a user's rule", len(text))
	}
	if got := must[Rules](t)(store.Apply(Change{Resume: true, Rules: Rules{All, Job("roots")}, User: new(1)})); got[0] != "job roots" ||
		got[len(got)-1] != All || strings.Contains(lines(got), "user 1 ") || !strings.Contains(lines(got), "user 2 ") {
		t.Errorf("resuming leaves %.30q", got)
	}
}

func TestProgramsThatWriteAtOnceLoseNoRule(t *testing.T) {
	path := filepath.Join(t.TempDir(), "paused")
	var writers sync.WaitGroup
	for i := range 20 {
		writers.Go(func() { must[Rules](t)(NewStore(path).Apply(Change{Rules: Rules{Rule(fmt.Sprint("RANK=", i))}})) })
	}
	writers.Wait()
	if got := must[Rules](t)(Read(path)); len(got) != 20 {
		t.Errorf("got %q", got)
	}
}

func TestAFileThatPausesNothingSaysSo(t *testing.T) {
	for _, text := range []string{"true", "all # why", "job", "=1", "\xff\xfea\x00l\x00l\x00"} {
		if parse(text).Check() == nil {
			t.Errorf("%q passes", text)
		}
	}
	if _, err := Read(t.TempDir()); err == nil {
		t.Error("a folder passes")
	}
}
