package launch

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestThisTask(t *testing.T) {
	for _, c := range []struct {
		name, env, job, rank string
		several              bool
	}{
		{"alone", "", "local", "0", false},
		{"srun", "SLURM_JOB_ID=7 SLURM_PROCID=3 SLURM_STEP_NUM_TASKS=4", "7", "3", true},
		{"batch script", "SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_NTASKS=4", "7", "0", false},
		{"torchrun under srun", "RANK=9 WORLD_SIZE=16 TORCHELASTIC_RUN_ID=none SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2", "local", "9", true},
		{"a sweep", "RANK=0 WORLD_SIZE=1 SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=8", "local", "5", true},
		{"mpirun", "OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=3", "local", "2", true},
	} {
		t.Run(c.name, func(t *testing.T) {
			for _, entry := range os.Environ() {
				if name, _, _ := strings.Cut(entry, "="); name != "" {
					t.Setenv(name, "")
				}
			}
			for entry := range strings.FieldsSeq(c.env) {
				name, value, _ := strings.Cut(entry, "=")
				t.Setenv(name, value)
			}
			if got := ThisTask(); got.Job != c.job || got.Rank != c.rank || got.Several != c.several {
				t.Errorf("got %+v", got)
			}
		})
	}
}

func create(t *testing.T, task Task, pattern string) *os.File {
	t.Helper()
	files, err := task.Create(pattern)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = files[0].Close() })
	return files[0]
}

func TestCreateNamesFiles(t *testing.T) {
	for _, c := range []struct {
		pattern string
		several bool
		want    string
	}{
		{"run.gpuspan", false, "run.gpuspan"},
		{"run.gpuspan", true, "run.rank3.gpuspan"},
		{"run", true, "run.rank3"},
		{"{host}.json", true, "node.rank3.json"},
		{"{job}/{host}-{rank}-{pid}.json", true, "a_b/node-3-42.json"},
		{"100% {}.json", false, "100% {}.json"},
		{"/dev/null", true, "/dev/null"},
	} {
		t.Chdir(t.TempDir())
		task := Task{Host: "node", Job: "a/b", Rank: "3", PID: "42", Several: c.several}
		if got := create(t, task, c.pattern).Name(); got != c.want {
			t.Errorf("%q gave %q, want %q", c.pattern, got, c.want)
		}
	}
}

func TestCreateLeavesAFileThatIsBeingWritten(t *testing.T) {
	t.Chdir(t.TempDir())
	first := create(t, Task{Host: "node", PID: "1"}, "run.gpuspan")
	_, _ = first.WriteString("first")
	if got := create(t, Task{Host: "node", PID: "2"}, "run.gpuspan").Name(); got != "run.node-2.gpuspan" {
		t.Errorf("the second run got %q", got)
	}
	if text, _ := os.ReadFile("run.gpuspan"); string(text) != "first" {
		t.Errorf("the first run's file holds %q", text)
	}
	_ = first.Close()
	create(t, Task{}, "run.gpuspan")
	if text, _ := os.ReadFile("run.gpuspan"); len(text) != 0 {
		t.Errorf("a later run found %q", text)
	}
}

func TestCreateChangesNothingWhenItFails(t *testing.T) {
	for _, bad := range []string{"missing/out.json", ".", "{node}.json", "--", "-"} {
		t.Chdir(t.TempDir())
		if err := os.WriteFile("old", []byte("kept"), 0o644); err != nil {
			t.Fatal(err)
		}
		if _, err := (Task{}).Create("old", "new", "", bad); err == nil || !strings.Contains(err.Error(), bad) {
			t.Errorf("%q gave %v", bad, err)
		}
		names, _ := filepath.Glob("*")
		if text, _ := os.ReadFile("old"); string(text) != "kept" || len(names) != 1 {
			t.Errorf("%q left %q, and old holds %q", bad, names, text)
		}
	}
}
