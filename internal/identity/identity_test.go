package identity

import (
	"os"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"

	"github.com/gpuspan/gpuspan/activity"
)

const (
	podUID    = "0f1e2d3c-4b5a-6978-8796-a5b4c3d2e1f0"
	container = "00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff"
)

func variables(entries string) Variables {
	v := Variables{}
	for entry := range strings.FieldsSeq(entries) {
		name, value, _ := strings.Cut(entry, "=")
		v[name] = value
	}
	return v
}

// Each folder of testdata/cgroup is a /proc with one process, written after the layout of that runtime.
func TestCgroupsOfEveryForm(t *testing.T) {
	inPod := activity.Process{PodUID: podUID, ContainerID: container}
	want := map[string]activity.Process{
		"v1-cgroupfs": inPod, "v1-systemd-docker": inPod, "v1-mixed-drivers": inPod, "v2-cgroupfs-guaranteed": inPod,
		"v2-systemd-containerd": inPod, "v2-systemd-crio": inPod, "v2-from-a-cgroup-namespace": inPod, "v2-kind": inPod,
		"v2-with-subgroups": inPod,
		"v2-static-pod":     {PodUID: strings.ReplaceAll(podUID, "-", ""), ContainerID: container},
		"v1-docker":         {ContainerID: container}, "v2-docker": {ContainerID: container}, "v2-rootless-podman": {ContainerID: container},
		"v1-slurm": {SlurmJob: "4711", Job: "4711"}, "v2-slurm": {SlurmJob: "4711", Job: "4711"},
		"v2-session": {}, "v2-named-by-a-user": {},
	}
	trees, err := os.ReadDir("testdata/cgroup")
	if err != nil || len(trees) != len(want) {
		t.Fatalf("there are %d trees (%v)", len(trees), err)
	}
	for _, tree := range trees {
		var p activity.Process
		Node{Proc: os.DirFS("testdata/cgroup/" + tree.Name())}.Correct(&p, nil, Peer{PID: 7})
		if p.PID, p.User = 0, nil; p != want[tree.Name()] {
			t.Errorf("%s gives %+v", tree.Name(), p)
		}
	}
}

func TestOneKeyServesEveryScheduler(t *testing.T) {
	const k8s = "KUBERNETES_SERVICE_HOST=10.0.0.1 "
	for entries, want := range map[string]string{
		"GPUSPAN_JOB=mine SLURM_JOB_ID=7":                                     "mine",
		"SLURM_JOB_ID=7 RAY_JOB_ID=01000000 TORCHELASTIC_RUN_ID=r":            "7",
		"JOBSET_NAME=llama TORCHELASTIC_RUN_ID=r":                             "llama",
		k8s + "MASTER_ADDR=my-set-workers-0-0.my-set TORCHELASTIC_RUN_ID=r":   "my-set",
		k8s + "PET_MASTER_ADDR=tune-node-0-0.tune MASTER_ADDR=10.1.2.3":       "tune",
		k8s + "JAX_COORDINATOR_ADDRESS=max-job-0-0.max.ml.svc:1234":           "max",
		k8s + "MASTER_ADDR=bert-master-0 TORCHELASTIC_RUN_ID=none":            "bert",
		k8s + "PET_RDZV_ENDPOINT=bert-2-worker-0:23456 MASTER_ADDR=elsewhere": "bert-2",
		"RAY_CLUSTER_NAME=serve RAY_JOB_ID=02000000":                          "serve/02000000",
		"RAY_CLUSTER_NAME=serve":                                              "serve",
		"RAY_JOB_ID=02000000":                                                 "02000000",
		"OMPI_COMM_WORLD_RANK=1 PMIX_NAMESPACE=prterun@1":                     "prterun@1",
		"RANK=1 MASTER_ADDR=gpu-worker-3 MASTER_PORT=29500":                   "gpu-worker-3:29500",
		"RANK=1 MASTER_ADDR=127.0.0.1 MASTER_PORT=29500":                      "node1:29500",
		"MASTER_ADDR=gpu-worker-3":                                            "",
	} {
		p := activity.Process{Host: "node1"}
		if variables(entries).Describe(&p); p.Job != want {
			t.Errorf("%s gives %q", entries, p.Job)
		}
	}
}

func TestWhoseWordCounts(t *testing.T) {
	const other = "11111111-2222-3333-4444-555555555555"
	proc := fstest.MapFS{
		"7/cgroup": {Data: []byte("0::/kubepods/pod" + podUID + "/" + container + "\n")},
		"8/cgroup": {Data: []byte("0::/system.slice/slurmstepd.scope/job_4711/step_0/user/task_0\n")},
	}
	for name, c := range map[string]struct {
		pid          int
		claimed, own string
		want         activity.Process
	}{
		"a claim that the kernel confirms": {7, "GPUSPAN_POD_NAME=a GPUSPAN_POD_NAMESPACE=n GPUSPAN_POD_UID=" + podUID, "GPUSPAN_NODE_NAME=k",
			activity.Process{PID: 7, InnerPID: 1, Host: "k", Node: "k", Pod: "a", Namespace: "n", PodUID: podUID, ContainerID: container}},
		"a claim that it contradicts": {7, "GPUSPAN_POD_NAME=a GPUSPAN_POD_NAMESPACE=n GPUSPAN_POD_UID=" + other + " cgroup=0::/pod" + other, "",
			activity.Process{PID: 7, InnerPID: 1, Host: "machine", PodUID: podUID, ContainerID: container}},
		"an agent in another pod": {7, "", "GPUSPAN_POD_NAME=agent GPUSPAN_JOB=j GPUSPAN_POD_UID=" + other,
			activity.Process{PID: 7, InnerPID: 1, Host: "machine", PodUID: podUID, ContainerID: container}},
		"another Slurm job": {8, "SLURM_JOB_ID=1", "", activity.Process{PID: 8, InnerPID: 1, Host: "machine", SlurmJob: "4711", Job: "4711"}},
		"a sibling namespace": {0, "GPUSPAN_POD_NAME=a GPUSPAN_JOB=mine cgroup=0::/docker/" + container, "GPUSPAN_POD_NAME=b GPUSPAN_JOB=j",
			activity.Process{PID: 1, Host: "machine", Pod: "b", Job: "mine", ContainerID: container}},
	} {
		p, claimed := activity.Process{PID: 1, Host: "container"}, variables(c.claimed)
		claimed.Describe(&p)
		Node{Proc: proc, Hostname: "machine", Own: variables(c.own)}.Correct(&p, claimed, Peer{PID: c.pid, UID: 4242})
		c.want.User = new(4242)
		if diff := cmp.Diff(c.want, p); diff != "" {
			t.Errorf("%s:\n%s", name, diff)
		}
	}
}

func TestAPeerSpeaksOnlyForItsUsersProcesses(t *testing.T) {
	status := func(uid, pids string) *fstest.MapFile {
		return &fstest.MapFile{Data: []byte("Name:\tx\nUid:\t" + strings.Repeat(uid+"\t", 4) + "\nNSpid:\t" + pids + "\n")}
	}
	n := Node{Proc: fstest.MapFS{
		"7/status": status("42", "7"), "8/status": status("42", "8"), "9/status": status("43", "9"), "10/status": status("42", "10\t1"),
	}}
	for _, c := range [][3]int{{7, 8, 8}, {7, 9, 7}, {7, 99, 7}, {10, 8, 10}, {0, 8, 0}} {
		if got, confirmed := n.Behind(Peer{PID: c[0], UID: 42}, c[1]); got.PID != c[2] || confirmed != (c[1] == c[2]) {
			t.Errorf("peer %d, for pid %d, gives %v", c[0], c[1], got)
		}
	}
}

func TestTheShimSharesExactlyWhatIsRead(t *testing.T) {
	names := func(path string) map[string]bool {
		source, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		all := map[string]bool{}
		for _, name := range regexp.MustCompile(`"[A-Z][A-Z_]+"`).FindAllString(string(source), -1) {
			all[name] = true
		}
		return all
	}
	if diff := cmp.Diff(names("../../native/shim/identity.c"), names("variables.go")); diff != "" {
		t.Error(diff)
	}
}
