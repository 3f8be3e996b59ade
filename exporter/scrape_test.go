package exporter

import (
	"log/slog"
	"math"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/gpuspan/gpuspan/activity"
	"github.com/gpuspan/gpuspan/buckets"
	"github.com/gpuspan/gpuspan/internal/devices"
	"github.com/gpuspan/gpuspan/internal/fakejob"
)

// scraped returns an exporter with one running process of 100 steps, and what ends that process.
func scraped(t *testing.T, status *Status) (e *Exporter, end func()) {
	e, err := NewScraped(slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	e.Watch(activity.Process{ID: "node1", Host: "node1"}, func() Status { return *status })
	job, aggregator := fakejob.New(0), buckets.New(buckets.Config{})
	job.Process.Resource = "service.namespace=ml,job=mine,9 odd.key=1"
	job.Steps(100, 0)
	for b := new(activity.Batch); job.Waiting() && job.Next(b) == nil; {
		aggregator.Add(b)
	}
	p := e.Open(job.Process, job.Process.Started, nil)
	p.Serve(aggregator.Snapshot)
	return e, func() {
		aggregator.Add(&activity.Batch{Process: job.Process, Ended: true})
		p.Update(aggregator.Snapshot())
	}
}

func samples(e *Exporter, parts ...string) []string {
	page := httptest.NewRecorder()
	e.Handler().ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	return slices.DeleteFunc(strings.Split(page.Body.String(), "\n"), func(line string) bool {
		return strings.HasPrefix(line, "#") || slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) })
	})
}

func TestAnEndedProcessIsScrapedOnceMoreAndThenGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e, end := scraped(t, &Status{})
		const running = `gpuspan_process_running{host_name="node1",instance="process0",job="ml/gpuspan",rank="0"} `
		if len(samples(e, running+"1")) != 1 || len(samples(e, "target_info", `job="ml/gpuspan"`, `key_9_odd_key="1"`)) != 1 {
			t.Errorf("got %q", samples(e, "process0"))
		}
		end()
		time.Sleep(time.Minute)
		if len(samples(e, running+"0")) != 1 || len(samples(e, "gpuspan_capture_state", "} 0")) != 1 {
			t.Errorf("got %q", samples(e, "process0"))
		}
		time.Sleep(time.Minute)
		if left := samples(e, "process0"); len(left) > 0 {
			t.Errorf("got %q", left)
		}
	})
}

func TestAScrapedHistogramHasItsValuesInTheRightBucket(t *testing.T) {
	e, end := scraped(t, &Status{})
	end()
	registry := prometheus.NewRegistry()
	registry.MustRegister(e.page)
	families, err := registry.Gather()
	for _, family := range families {
		if h := family.GetMetric()[0].GetHistogram(); err == nil && family.GetName() == "gpuspan_step_duration_seconds" {
			growth := math.Exp2(math.Exp2(-float64(h.GetSchema())))
			upper := math.Pow(growth, float64(h.GetPositiveSpan()[0].GetOffset()))
			if step := fakejob.StepTime.Seconds(); step > upper || step <= upper/growth || h.GetSampleCount() < 90 {
				t.Errorf("%d steps are in the bucket up to %v", h.GetSampleCount(), upper)
			}
			return
		}
	}
	t.Errorf("there is no histogram of steps (%v)", err)
}

func TestDevicesAreExportedOnceAndMemoryGoesToItsProcess(t *testing.T) {
	power := &devices.Metrics[slices.IndexFunc(devices.Metrics, func(m devices.Metric) bool { return m.Name == "hw.power" })]
	status := &Status{PIDs: []int{100}, GPUs: []devices.Reading{
		{UUID: fakejob.GPU, Values: []devices.Value{{Metric: power, Value: 300}}, Processes: map[int]uint64{100: 7, 200: 9}},
		{UUID: "GPU-silent"},
	}}
	e, _ := scraped(t, status)
	const memory, gpu = "gpuspan_process_gpu_memory_usage_bytes", `gpu="` + fakejob.GPU
	counts := []int{
		len(samples(e, "hw_")), len(samples(e, "hw_power_watts", gpu, `job="gpuspan-agent"`, "} 300")), len(samples(e, memory)),
		len(samples(e, memory, gpu, `rank="0"`, "} 7")), len(samples(e, memory, gpu, `pid="200"`, "} 9")),
	}
	if !slices.Equal(counts, []int{1, 1, 2, 1, 1}) {
		t.Errorf("got %v of %q", counts, samples(e, gpu))
	}

	var pushed []float64
	for range 3 {
		for _, m := range e.node.read(e.node.withZeros).ScopeMetrics[0].Metrics {
			if m.Name == memoryMetric {
				pushed = append(pushed, m.Data.(metricdata.Gauge[float64]).DataPoints[0].Value)
			}
		}
		delete(status.GPUs[0].Processes, 200)
	}
	if !slices.Equal(pushed, []float64{9, 0}) {
		t.Errorf("over OTLP, the memory of a process that ends is %v", pushed)
	}
}
