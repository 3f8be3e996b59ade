package exporter

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"testing"

	"github.com/gpuspan/gpuspan/activity"
	"github.com/gpuspan/gpuspan/buckets"
	"github.com/gpuspan/gpuspan/internal/findings"
)

var update = flag.Bool("update", false, "rewrite docs/metrics.md")

func mostSeries() int {
	most := 1 // target_info
	for _, m := range metrics {
		most += m.series
	}
	return most
}

func TestTheTableFitsTheBudget(t *testing.T) {
	if mostSeries() > seriesBudget {
		t.Errorf("the metrics have up to %d series", mostSeries())
	}
}

func TestTheMetricsPageIsCurrent(t *testing.T) {
	const path = "../docs/metrics.md"
	if *update {
		if err := os.WriteFile(path, []byte(metricsPage()), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	if page, err := os.ReadFile(path); err != nil || string(page) != metricsPage() {
		t.Errorf("docs/metrics.md is out of date (%v); run go test ./exporter -run MetricsPage -update", err)
	}
}

func prometheusName(m metric) string {
	name := strings.ReplaceAll(m.name, ".", "_") + map[string]string{seconds: "_seconds", ratio: "_ratio"}[m.unit]
	if m.kind == counter {
		name += "_total"
	}
	return name
}

func code[T any](values ...T) string {
	var words []string
	for _, v := range values {
		words = append(words, fmt.Sprintf("`%v`", v))
	}
	return strings.Join(words, ", ")
}

func enumeration[E ~uint8](count E) string {
	var values []E
	for e := E(0); e < count; e++ {
		values = append(values, e)
	}
	return code(values...)
}

func metricTable(perProcess bool) string {
	var table strings.Builder
	table.WriteString("| Metric, and its name in Prometheus | Type | Unit | Labels | Meaning |\n|---|---|---|---|---|\n")
	for _, m := range metrics {
		if m.perProcess == perProcess {
			fmt.Fprintf(&table, "| `%s`<br>`%s` | %s | `%s` | %s | %s |\n", m.name, prometheusName(m), m.kind, m.unit, code(m.labels...), m.help)
		}
	}
	return table.String()
}

func metricsPage() string {
	return strings.ReplaceAll(fmt.Sprintf(`# Metrics

<!-- Generated from exporter/metrics.go by: go test ./exporter -run MetricsPage -update -->

Counters and histograms are cumulative. Histograms are exponential, and become native histograms in Prometheus.
[export.md](export.md) has the settings and the resource attributes.

## Per process and GPU

These also have the labels ´gpu´ and ´rank´.

%s
## Per process

These also have the label ´rank´.

%s
## Labels

| Label | Values |
|---|---|
| ´gpu´ | The GPU's UUID. A PyTorch trace has none, and gives ´gpu0´, ´gpu1´ and so on |
| ´rank´ | The process's rank. Absent outside a distributed job |
| ´state´ | %s |
| ´cause´ | %s |
| ´reason´ | %s |
| ´class´ | %s |
| ´direction´ | %s |
| ´call´ | %s |
| ´kind´ | %s; see [findings.md](findings.md) |
| ´estimated´ | ´true´ when part of the value is scaled up from sampled graph replays |
| ´kernel´, ´graph´, ´range´, ´stuck´, ´last_finished´ | Short names, cut at %d bytes. Numbers in a range's name are ´#´ |

## When series exist

- A series appears when it first has something to count, with a zero point before its first value. So ´increase()´ sees
  all of even a short job. The states, ´gpuspan.stalls´ and ´gpuspan.records.late´ are also there while they are zero.
- A process has at most %d series at once, ´target_info´ included, and fewer than that again for each further GPU.
- The %d kernels, %d graphs and %d ranges that have lately taken the most GPU time have series of their own. When a heavier one takes
  a place, the old series ends and that kernel or graph adds to ´other´ from then on. No counter goes back, and a sum of
  ´rate()´ over ´kernel´ covers all kernels. Places change no faster than keeps the series of any five minutes within %d.
- ´gpuspan.gpu.time´ and ´gpuspan.kernel.time´ have exemplars that lead to sampled windows, ´gpuspan.step.duration´ to steps, and
  ´gpuspan.stalls´ to stalls.

## Queries

´´´promql
# The share of time in each state, by rank
sum by (rank, state) (rate(gpuspan_gpu_time_seconds_total[1m]))

# The median step time, by rank
histogram_quantile(0.5, sum by (rank) (rate(gpuspan_step_duration_seconds[5m])))

# The five heaviest kernels
topk(5, sum by (kernel) (rate(gpuspan_kernel_time_seconds_total[5m])))

# Stalled ranks, with the kernel that is stuck
gpuspan_stall_duration_seconds > 0

# The rank that never entered a collective
bottomk by (job) (1, gpuspan_collectives_started_total)
´´´
`, metricTable(false), metricTable(true), enumeration(buckets.NumStates), enumeration(buckets.NumCauses),
		enumeration(activity.NumReasons), enumeration(activity.NumClasses), enumeration(activity.NumDirections),
		enumeration(activity.NumCallTypes), code(findings.Kinds...), maxLabel, mostSeries(), kernelSlots, graphSlots, rangeSlots,
		seriesBudget), "´", "`")
}

// These look only at the settings, since an exporter that passed them over would send to localhost.
func TestWithoutAWellFormedEndpointThereIsNoExporter(t *testing.T) {
	for _, endpoint := range []string{"", " ", "collector:4318", "127.0.0.1:4318", "http://", "/v1/metrics", "http://a b"} {
		t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)
		e, err := New(slog.New(slog.DiscardHandler))
		if e != nil || (err == nil) != (strings.TrimSpace(endpoint) == "") {
			t.Errorf("%q gives %v, %v", endpoint, e, err)
		}
	}
}

func TestSendingNeverWaitsAndKeepsTheNewest(t *testing.T) {
	s := newSender(&destination{signal: metricSignal}, slog.New(slog.DiscardHandler), func(context.Context) error { return nil })
	began, release := make(chan struct{}), make(chan struct{})
	s.send(func(context.Context) error { close(began); <-release; return nil })
	<-began
	var sent []int
	for i := range 3 * queueLength {
		s.send(func(context.Context) error { sent = append(sent, i); return nil })
	}
	close(release)
	s.close(t.Context())
	if len(sent) != queueLength || sent[0] != 2*queueLength || !strings.Contains(fmt.Sprint(s.err()), "too slow") {
		t.Errorf("sent %v, and then %v", sent, s.err())
	}
}
