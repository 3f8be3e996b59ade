package integration

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gpuspan/gpuspan/activity"
	"github.com/gpuspan/gpuspan/internal/fakejob"
	"github.com/gpuspan/gpuspan/internal/recording"
)

type backEnds struct {
	gpuspan string
	prometheus
	jaeger
}

func TestBackEnds(t *testing.T) {
	b := backEnds{build(t, "..", "./cmd/gpuspan"), startPrometheus(t), startJaeger(t)}
	files, err := filepath.Glob("../testdata/*.gpuspan")
	must(t, err)
	if len(files) == 0 {
		t.Error("testdata has no recordings")
	}
	traces, err := filepath.Glob("../../shared/traces/*.json.gz")
	must(t, err)
	if len(traces) == 0 {
		t.Log("no PyTorch traces are sent, because ../shared/traces is absent")
	}
	hang := writeHang(t)
	for _, file := range slices.Concat(files, traces, []string{hang}) {
		for protocol := range b.endpoints {
			t.Run(filepath.Base(file)+" over "+protocol, func(t *testing.T) {
				service, want := b.replay(t, file, protocol), b.report(t, file)
				b.checkMetrics(t, service, want)
				b.checkSpans(t, service, want)
			})
		}
	}
	t.Run("a hang", func(t *testing.T) { b.checkHang(t, hang) })
	t.Run("the manual", b.checkManual)
}

// writeHang records two ranks, of which the second never enters the last collective.
func writeHang(t *testing.T) string {
	file, err := os.Create(filepath.Join(t.TempDir(), "hang.gpuspan"))
	must(t, err)
	w, err := recording.NewWriter(file)
	must(t, err)
	for rank := range 2 {
		job := fakejob.New(rank)
		job.Steps(1000, 0)
		job.Steps(1, 500*time.Millisecond)
		job.Steps(1000, 0)
		if rank == 0 {
			job.Stall(fakejob.AllReduce, 30*time.Second)
		} else {
			job.Wait(30 * time.Second)
		}
		job.Wait(2 * time.Second)
		for b := new(activity.Batch); job.Next(b) == nil; {
			must(t, w.Write(b))
		}
	}
	must(t, w.Close())
	must(t, file.Close())
	return file.Name()
}

// replay sends a file under a service name of its own, which it returns.
func (b backEnds) replay(t *testing.T, file, protocol string, env ...string) (service string) {
	t.Helper()
	service = regexp.MustCompile(`\W`).ReplaceAllString(t.Name(), "_")
	cmd := exec.Command(b.gpuspan, "replay", file)
	cmd.Env = append(slices.Clone(env), "OTEL_SERVICE_NAME="+service,
		"OTEL_EXPORTER_OTLP_METRICS_ENDPOINT="+string(b.prometheus)+"/api/v1/otlp/v1/metrics",
		"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT="+b.endpoints[protocol], "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL="+protocol)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return service
}

// device is an entry of gpuspan report --json.
type device struct {
	PID           int
	Device        string
	LostRecords   float64 `json:"lost_records"`
	KernelCount   float64 `json:"kernel_count"`
	Kernel        float64 `json:"kernel_ns"`
	Wall          float64 `json:"wall_ns"`
	Compute       float64 `json:"compute_ns"`
	Graph         float64 `json:"graph_ns"`
	Communication float64 `json:"exposed_communication_ns"`
	Memory        float64 `json:"exposed_memory_ns"`
	Overlapped    float64 `json:"overlapped_communication_ns"`
	Kernels       []kernel
}

type kernel struct {
	Name, Symbol, Class string
	Count               int64
	Total               float64 `json:"total_ns"`
}

func (b backEnds) report(t *testing.T, file string) []device {
	t.Helper()
	output, err := exec.Command(b.gpuspan, "report", "--json", file).Output()
	must(t, err)
	var report struct{ Devices []device }
	must(t, json.Unmarshal(output, &report))
	if len(report.Devices) == 0 {
		t.Fatal("the report is empty")
	}
	return report.Devices
}

func near(t *testing.T, what string, got, want float64) {
	t.Helper()
	if math.Abs(got-want) > 0.5 {
		t.Errorf("%s is %.1f, want %.0f", what, got, want)
	}
}

func (b backEnds) checkMetrics(t *testing.T, service string, devices []device) {
	for _, d := range devices {
		targets := b.query(t, fmt.Sprintf(`last_over_time(target_info{job=%q,process_pid="%d"}[1h])`, service, d.PID))
		if len(targets) != 1 {
			t.Fatalf("pid %d has the targets %v", d.PID, targets)
		}
		process := fmt.Sprintf("instance=%q", targets[0].Metric["instance"])
		total := func(metric, labels string) float64 {
			return b.number(t, `sum(last_over_time(gpuspan_%s{%s,gpu=%q,%s}[1h]))`, metric, process, d.Device, labels)
		}
		for state, want := range map[string]float64{"compute": d.Compute, "graph": d.Graph, "communication": d.Communication, "memory": d.Memory} {
			near(t, state, 1e9*total("gpu_time_seconds_total", `state="`+state+`"`), want)
		}
		// A report stops at the last activity, and metrics go on to the end of the process.
		if all := 1e9 * total("gpu_time_seconds_total", ""); all < d.Wall-1 {
			t.Errorf("the states add up to %.0f ns of %.0f", all, d.Wall)
		}
		near(t, "idle time by cause", 1e9*total("idle_time_seconds_total", ""), 1e9*total("gpu_time_seconds_total", `state="idle"`))
		near(t, "overlapped communication", 1e9*total("communication_overlapped_time_seconds_total", ""), d.Overlapped)
		near(t, "kernel runs", total("kernel_runs_total", ""), d.KernelCount)
		near(t, "kernel time", 1e9*total("kernel_time_seconds_total", ""), d.Kernel)
		near(t, "lost records", b.number(t, `sum(gpuspan_records_lost_total{%s})`, process), d.LostRecords)
		classes := map[string]float64{}
		for _, k := range d.Kernels {
			classes[k.Class] += k.Total
		}
		for class, want := range classes {
			near(t, "the class "+class, 1e9*total("class_time_seconds_total", `class="`+class+`"`), want)
		}
		if len(d.Kernels) > 0 && total("kernel_time_seconds_total", fmt.Sprintf("kernel=%q", d.Kernels[0].Name)) == 0 {
			t.Errorf("the heaviest kernel, %s, has no series", d.Kernels[0].Name)
		}
		// increase() extrapolates to the edges of its range, so it can only overshoot.
		if runs := b.number(t, `sum(increase(gpuspan_kernel_runs_total{%s,gpu=%q}[1h]))`, process, d.Device); runs < d.KernelCount-0.5 {
			t.Errorf("increase() sees %.0f of %.0f runs", runs, d.KernelCount)
		}
		near(t, "counter resets", b.number(t, `sum(resets(gpuspan_kernel_time_seconds_total{%s}[1h]))`, process), 0)
		near(t, "running processes", b.number(t, `gpuspan_process_running{%s}`, process), 0)
		if series := len(b.query(t, fmt.Sprintf(`{%s,gpu=~"%s|"}`, process, d.Device))); series > 150 {
			t.Errorf("it has %d series", series)
		}
	}
}

func (b backEnds) checkSpans(t *testing.T, service string, devices []device) {
	spans := b.spans(t, service)
	sizes, sent, windows := map[string]int{}, map[[2]string]bool{}, 0
	for _, s := range spans {
		sizes[s.TraceID]++
		sent[[2]string{s.TraceID, s.SpanID}] = true
	}
	for _, s := range spans {
		if sizes[s.TraceID] > 300 || s.ParentSpanID != "" && !sent[[2]string{s.TraceID, s.ParentSpanID}] {
			t.Fatalf("%q is one of %d spans, or has lost its parent", s.Name, sizes[s.TraceID])
		}
		if slices.Contains([]string{"GPU window", "GPU step", "slow GPU step"}, s.Name) {
			var sum int64
			for _, state := range []string{"compute", "graph", "communication", "memory", "idle", "unobserved"} {
				sum += s.number(state + "_ns")
			}
			if sum != s.End-s.Start {
				t.Errorf("the states of a %s add up to %d ns of %d", s.Name, sum, s.End-s.Start)
			}
			windows++
		}
		if symbol, _ := s.attribute("kernel.symbol"); symbol != "" && !slices.ContainsFunc(devices, func(d device) bool {
			start, _, _ := strings.Cut(symbol, "…")
			return slices.ContainsFunc(d.Kernels, func(k kernel) bool {
				return strings.HasPrefix(k.Symbol, start) && k.Count >= s.number("kernel.count")
			})
		}) {
			t.Errorf("the report does not have %d runs of %s", s.number("kernel.count"), symbol)
		}
	}
	exemplars := b.exemplars(t, fmt.Sprintf("{job=%q}", service))
	if windows < len(devices) || len(exemplars) < len(devices) {
		t.Errorf("%d GPUs have %d traces and %d exemplars", len(devices), windows, len(exemplars))
	}
	for _, ids := range exemplars {
		if !sent[ids] {
			t.Errorf("the exemplar %v leads nowhere", ids)
		}
	}
}

// checkHang knows the right numbers without asking gpuspan.
func (b backEnds) checkHang(t *testing.T, file string) {
	const traceID, parentID = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
	service := b.replay(t, file, "grpc", "TRACEPARENT=00-"+traceID+"-"+parentID+"-01")
	for query, want := range map[string]float64{
		`gpuspan_collectives_started_total{job=%q,rank="0"}`:                             2002,
		`gpuspan_collectives_started_total{job=%q,rank="1"}`:                             2001,
		`gpuspan_collectives_finished_total{job=%q,rank="0"}`:                            2001,
		`gpuspan_stalls_total{job=%q}`:                                                   1,
		`count(max_over_time(gpuspan_stall_duration_seconds{job=%q,rank="0"}[5m]) > 29)`: 1,
		`1e3 * gpuspan_slow_steps_extra_time_seconds_total{job=%q,rank="1"}`:             500,
		`histogram_count(gpuspan_step_duration_seconds{job=%q,rank="1"})`:                2000,
		`1e3 * histogram_sum(gpuspan_step_duration_seconds{job=%q,rank="1"})`:            40500,
		`5e2 * histogram_quantile(0.5, gpuspan_step_duration_seconds{job=%q,rank="1"})`:  10,
		`gpuspan_copy_bytes_total{job=%q,rank="1",direction="host_to_device"}`:           2001e6,
		`1e3 * gpuspan_range_gpu_time_seconds_total{job=%q,rank="1",range="forward"}`:    2001 * 14,
	} {
		near(t, query, b.number(t, query, service), want)
	}
	found := map[string]int{}
	for _, s := range b.spans(t, service) {
		if s.TraceID != traceID {
			t.Fatalf("%q is not under TRACEPARENT", s.Name)
		}
		stuck, _ := s.attribute("stall.stuck")
		if s.Name == "GPU stall" && s.ParentSpanID == parentID && s.Status.Code == 2 && strings.Contains(stuck, "AllReduce") ||
			s.Name == "slow GPU step" && s.number("extra.idle.host_busy_ns") == 500e6 {
			found[s.Name]++
		}
	}
	if found["GPU stall"] != 1 || found["slow GPU step"] != 2 {
		t.Errorf("found %v", found)
	}
}

// checkManual holds docs/metrics.md to the names that Prometheus gives, and runs its queries.
func (b backEnds) checkManual(t *testing.T) {
	page, err := os.ReadFile("../docs/metrics.md")
	must(t, err)
	for _, s := range b.query(t, `count by (__name__) ({__name__=~"gpuspan.*"})`) {
		if name := s.Metric["__name__"]; !strings.Contains(string(page), "`"+name+"`") {
			t.Errorf("it does not have %s", name)
		}
	}
	_, queries, _ := strings.Cut(string(page), "```promql")
	for query := range strings.SplitSeq(strings.Trim(queries, "`\n"), "\n\n") {
		// A replay has no device metrics, so a query that joins them need only be valid.
		if len(b.query(t, query)) == 0 && !strings.Contains(query, "hw_") {
			t.Errorf("this finds nothing:\n%s", query)
		}
	}
}
