package agent

import (
	"context"
	"crypto/rand"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"google.golang.org/grpc"
	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/gpuspan/gpuspan/activity"
	"github.com/gpuspan/gpuspan/internal/standin"
)

var unshare = []string{"unshare", "--pid", "--mount", "--uts", "--fork", "--kill-child", "--mount-proc"}

// container runs the workload under user 4242, in a read-only root that has the C library and the node's folder.
const container = `set -e
echo a-container > /proc/sys/kernel/hostname
mount -t tmpfs -o mode=755 root "$1"
for folder in /lib /lib64 /proc "$2"; do
	if [ -d "$folder" ]; then
		mkdir -p "$1$folder"
		mount --bind -o ro "$folder" "$1$folder"
	fi
done
mount -o remount,ro "$1"
exec chroot --userspec=4242:4242 "$1" "$2/workload"`

func (n *node) container(env ...string) *standin.Process {
	if output, err := exec.Command(unshare[0], append(unshare[1:], "true")...).CombinedOutput(); err != nil {
		n.t.Skipf("namespaces are not allowed here: %v %s", err, output)
	}
	args := slices.Concat(unshare, []string{"sh", "-c", container, "sh", n.t.TempDir(), n.dir})
	p := standin.Start(n.t, n.command(me, n.injected(append(env, "PATH=/usr/bin:/bin:/usr/sbin:/sbin")...), args...))
	p.Do("init")
	p.Do("repeat 1000 kernel k 1000")
	p.Do("sync")
	return p
}

func TestAWorkloadInAContainerIsProfiledAndAttributed(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	job := n.container("RANK=3", "SLURM_PROCID=1", "JOBSET_NAME=llama", "OTEL_RESOURCE_ATTRIBUTES=process.user.id=0,process.pid=5,team=a")
	n.start()
	child, err := os.ReadFile(fmt.Sprintf("/proc/%s/task/%[1]s/children", pid(job)))
	must(t, err)
	outer := strings.TrimSpace(string(child))
	root := "/proc/" + outer + "/root"
	if _, err := os.Stat(root + "/usr/bin"); err == nil || os.Mkdir(root+"/new", 0o755) == nil {
		t.Fatal("the container has programs, or can be written to")
	}
	host, _ := os.Hostname()
	n.until(1000, kernelRuns, "gpuspan_job=llama", "rank=3", "host_name="+host)
	n.until(1, "target_info", "process_pid="+outer, "process_vpid=1", "process_user_id=4242", "team=a")

	beside := n.socket + ".control"
	equal(t, "whether its user and another see it", []bool{
		strings.Contains(n.do(4242, "top", "--totals", "--control", beside), outer),
		strings.Contains(n.do(4343, "top", "--totals", "--control", beside), outer),
	}, []bool{true, false})
	n.do(4242, "pause", "--pid", outer)
	untilTraced(t, false, job)
}

func TestASidecarTellsApartProcessesThatItCannotSee(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.container("GPUSPAN_POD_NAME=another")
	n.container()
	must(t, os.Mkdir(n.path("run"), 0o755))
	must(t, os.Chown(n.path("run"), 4343, 4343))
	env := []string{"GPUSPAN_POD_NAME=train-0", "GPUSPAN_POD_NAMESPACE=ml", "GPUSPAN_NODE_NAME=node7", "GPUSPAN_JOB=train"}
	n.await(n.command(me, env, slices.Concat(unshare, n.command(4343, nil, n.program).Args, agentArgs)...))
	n.until(2000, kernelRuns, "k8s_pod_name=train-0", "k8s_namespace_name=ml", "host_name=node7", "gpuspan_job=train")
	n.until(2, "target_info", "process_pid=1", "process_user_id=4242", "k8s_node_name=node7")
}

const standInGPU = "GPU-a0a1a2a3-a4a5-a6a7-a8a9-aaabacadaeaf"

type mockKubelet struct {
	podresources.UnimplementedPodResourcesListerServer
	pods []*podresources.PodResources
}

func (k *mockKubelet) List(context.Context, *podresources.ListPodResourcesRequest) (*podresources.ListPodResourcesResponse, error) {
	return &podresources.ListPodResourcesResponse{PodResources: k.pods}, nil
}

func pod(name string, gpus ...string) *podresources.PodResources {
	return &podresources.PodResources{Name: name, Namespace: "ml", Containers: []*podresources.ContainerResources{
		{Name: "logger"}, {Name: "trainer", Devices: []*podresources.ContainerDevices{{ResourceName: "nvidia.com/gpu", DeviceIds: gpus}}},
	}}
}

// everyPID is a /proc in which all processes are in one cgroup.
type everyPID string

func (cgroup everyPID) Open(name string) (fs.File, error) {
	return fstest.MapFS{"cgroup": {Data: []byte(cgroup)}}.Open(filepath.Base(name))
}

func TestTheKubeletNamesAPodAndRecordingsKeepIt(t *testing.T) {
	const uid, id = "0f1e2d3c-4b5a-6978-8796-a5b4c3d2e1f0", "00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff"
	const inPod = "0::/kubepods/burstable/pod" + uid + "/" + id
	gpus := []string{standInGPU, "GPU-b0b1b2b3-b4b5-b6b7-b8b9-babbbcbdbebf"}
	shares := []string{gpus[0] + "::1", gpus[1] + "::0"}
	for name, c := range map[string]struct {
		cgroup, want string
		pods         []*podresources.PodResources
		env          []string
	}{
		"its GPU's holder":    {inPod, "ml/a/trainer", []*podresources.PodResources{pod("b", "GPU-other"), pod("a", gpus...)}, []string{"GPUSPAN_POD_NAME=b"}},
		"one GPU of two":      {inPod, "//", []*podresources.PodResources{pod("a", gpus[0])}, nil},
		"a shared GPU":        {inPod, "//", []*podresources.PodResources{pod("a", shares...), pod("b", shares...)}, nil},
		"a share and a claim": {inPod, "ml/b/trainer", []*podresources.PodResources{pod("a", shares...), pod("b", shares...)}, []string{"GPUSPAN_POD_NAME=b"}},
		"a confirmed claim":   {inPod, "/debug/", []*podresources.PodResources{pod("a", gpus...)}, []string{"GPUSPAN_POD_NAME=debug", "GPUSPAN_POD_UID=" + uid}},
		"outside any pod":     {"0::/user.slice", "//", []*podresources.PodResources{pod("a", gpus...)}, nil},
		"no kubelet":          {inPod, "//", nil, nil},
	} {
		t.Run(name, func(t *testing.T) {
			socket := filepath.Join(t.TempDir(), "k")
			if c.pods != nil {
				listener, err := net.Listen("unix", socket)
				must(t, err)
				server := grpc.NewServer()
				podresources.RegisterPodResourcesListerServer(server, &mockKubelet{pods: c.pods})
				go func() { _ = server.Serve(listener) }()
				defer server.Stop()
			}
			var file disk
			a, err := New(Config{KubeletSocket: socket, Record: &file, Control: NoControl})
			must(t, err)
			a.node.Proc, a.config.Socket = everyPID(c.cgroup), "@test/"+rand.Text()
			must(t, a.listen())
			a.readers.Go(a.accept)
			p := workload(t, a.config.Socket, c.env...)
			p.Do("kernel k 1000; sync")
			p.Finish()
			s := shutDown(t, a).Snapshots[0]
			equal(t, "namespace, pod and container", s.Process.Namespace+"/"+s.Process.Pod+"/"+s.Process.ContainerName, c.want)
			equal(t, "kernels", kernelCount(s), 1)
			equal[*activity.Process](t, "the recorded process", read(t, file.contents())[0].Process, s.Process)
			if c.cgroup == inPod {
				equal(t, "what the kernel says", []string{s.Process.PodUID, s.Process.ContainerID}, []string{uid, id})
			}
		})
	}
}
