package agent

import (
	"encoding/binary"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/gpuspan/gpuspan/activity"
	"github.com/gpuspan/gpuspan/buildx"
	"github.com/gpuspan/gpuspan/internal/fakejob"
	"github.com/gpuspan/gpuspan/internal/standin"
)

func TestTheAgentReportsOnItself(t *testing.T) {
	t.Parallel()
	refusing := httptest.NewServer(http.NotFoundHandler())
	defer refusing.Close()
	n := newNode(t)
	env := []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + refusing.URL, "GPUSPAN_NODE_NAME=node7"}
	n.await(n.command(me, env, append([]string{n.program}, agentArgs...)...))
	job := n.workload(me)
	job.Do("drop 3")
	job.Do("repeat 1003 kernel k 1000")
	job.Do("sync")
	n.until(3, "gpuspan_agent_records_lost_total", "stage=vendor", "host_name=node7", "job=gpuspan-agent")
	n.until(0.001, "gpuspan_overhead_estimated_time_seconds_total", "host_name=node7")
	n.workload(me, "GPUSPAN_CUPTI=/absent.so", "LD_LIBRARY_PATH=")
	n.until(1, "gpuspan_agent_declined_total", "reason=no_cupti")
	page := n.scrape()
	for _, series := range [][]string{
		{"gpuspan_agent_exports_total", "outcome=failed", "signal=metrics"}, {"gpuspan_agent_records_total"},
		{"gpuspan_agent_processes", "capture=declined"}, {"gpuspan_agent_cpu_time_seconds_total"}, {"gpuspan_agent_memory_usage_bytes"},
	} {
		if page.sum(series[0], series[1:]...) <= 0 {
			t.Errorf("%s is not above zero", series)
		}
	}
	statuses := func() []int {
		health, _ := get(t, n.url+"/healthz")
		readiness, _ := get(t, n.url+"/readyz")
		return []int{health, readiness}
	}
	equal(t, "health and readiness with a failing endpoint", statuses(), []int{200, 200})
	must(t, os.Remove(n.socket))
	equal(t, "health and readiness with no socket", statuses(), []int{503, 503})
}

func TestWorkersWithNoRankStayApartWithinTheirBudget(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.start()
	for range 2 {
		worker := n.workload(me, "RAY_JOB_ID=02000000", "RAY_CLUSTER_NAME=serve", "GPUSPAN_POD_NAME=p", "GPUSPAN_POD_NAMESPACE=n")
		worker.Do("repeat 3000 kernel kernel_%% 1000")
		worker.Do("sync")
	}
	n.until(6000, kernelRuns, "gpuspan_job=serve/02000000", "k8s_pod_name=p", "k8s_namespace_name=n")
	page := n.scrape()
	equal(t, "processes", len(page.lines("gpuspan_process_running")), 2)
	if series := len(page.lines("", "job=gpuspan")); series > 2*150 {
		t.Errorf("two processes have %d series", series)
	}
}

func TestAnUnreadableShimIsToldToIdleAndLoggedOnce(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.start()
	const magic, laterVersion, attempts = 0x6e707367, 99, 20
	hello := make([]byte, 512)
	binary.NativeEndian.PutUint32(hello, magic)
	binary.NativeEndian.PutUint32(hello[4:], laterVersion)
	for range attempts {
		conn, err := net.Dial("unixpacket", n.socket)
		must(t, err)
		_, err = conn.Write(hello)
		must(t, err)
		order := make([]byte, 1)
		_, err = conn.Read(order)
		must(t, err)
		equal(t, "the order", string(order), "p")
		must(t, conn.Close())
	}
	n.until(1, "gpuspan_agent_declined_process", "reason=shim_version")
	n.stop()
	if lines := n.logged("a process is not traced"); len(lines) != 1 || !strings.Contains(lines[0]["reason"].(string), "upgrade the agent") {
		t.Errorf("the log has %v", lines)
	}
}

func TestARunningJobKeepsItsShimsThroughAnUpgrade(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.start()
	old, err := filepath.EvalSymlinks(n.path("shims/current"))
	must(t, err)
	tracing, beforeCUDA := n.workload(me), standin.Start(t, n.command(me, n.injected(), n.path("workload")))
	beforeCUDA.Do("sleep 1")
	n.stop()

	next := t.TempDir()
	must(t, os.CopyFS(next, os.DirFS(old)))
	front, err := os.ReadFile(buildx.Front(next))
	must(t, err)
	must(t, os.WriteFile(buildx.Front(next), append(front, "the next release"...), 0o755))
	n.start("--shims", next, "--install-shims", n.path("shims"))
	upgraded, err := filepath.EvalSymlinks(n.path("shims/current"))
	if must(t, err); upgraded == old {
		t.Fatal("the link has not moved")
	}

	beforeCUDA.Do("init")
	for p, root := range map[*standin.Process]string{tracing: old, beforeCUDA: old, n.workload(me): upgraded} {
		maps, err := os.ReadFile("/proc/" + pid(p) + "/maps")
		must(t, err)
		libraries := slices.Compact(regexp.MustCompile(`/.*libgpuspan.*`).FindAllString(string(maps), -1))
		slices.Sort(libraries)
		equal(t, "libraries", libraries, []string{
			filepath.Join(root, runtime.GOARCH+"-cu13", "libgpuspan-cupti.so"), buildx.Front(root),
		})
		p.Do("kernel k 1000; sync")
	}
	n.until(3, kernelRuns)
}

func TestEnvConnectsAShellsCommands(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.start()
	script := `eval "$(env -u GPUSPAN_SOCKET "$0" env --socket run/agent.sock --install "$1")" && cd / && exec "$2" 'init; kernel k 1000; sync'`
	standin.Start(t, n.command(me, nil, "sh", "-c", script, n.program, n.path("it's"), n.path("workload"))).Finish()
	n.until(1, kernelRuns)
}

// faulty makes the aggregator panic, with a record that no source may give.
type faulty struct{ activity.Source }

func (f faulty) Next(b *activity.Batch) error {
	err := f.Source.Next(b)
	b.Records = append(slices.Clone(b.Records), activity.Record{Kind: activity.Copy, Detail: 200, Start: 1, End: 2})
	return err
}

func TestAPanicCostsOnlyItsOwnProcess(t *testing.T) {
	a := start(t, Config{Listen: "127.0.0.1:0"})
	broken, sound := fakejob.New(0), fakejob.New(1)
	broken.Steps(20, 0)
	sound.Steps(20, 0)
	if err := a.Consume(faulty{broken}); err == nil || !strings.Contains(err.Error(), "a fault in gpuspan") || !strings.Contains(err.Error(), "buckets") {
		t.Errorf("got %v", err)
	}
	must(t, a.Consume(sound))
	equal(t, "processes left running", len(a.running()), 0)
	snapshots := shutDown(t, a).Snapshots
	equal(t, "the other's kernels", kernelCount(snapshots[len(snapshots)-1]), 60)
}

func TestDeviceMetricsJoinActivityByUUID(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	cc := exec.Command("cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-Iinclude", "nvml/nvml.c", "-o", n.path("libnvidia-ml.so.1"))
	cc.Dir = "../native/standin"
	if output, err := cc.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	n.start()
	for range 2 {
		n.workload(me).Do("kernel k 1000; sync")
	}
	n.until(2, kernelRuns, "gpu="+standInGPU)
	equal(t, "series of that GPU's power", len(n.scrape().lines("hw_power_watts", "gpu="+standInGPU)), 1)
	n.stop()
}
