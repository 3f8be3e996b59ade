package integration

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gpuspan/gpuspan/activity"
	"github.com/gpuspan/gpuspan/internal/fakejob"
)

// stack is the Compose file's, with Jaeger in Tempo's place.
type stack struct {
	ruler
	jaeger
	collector string
	// proven has the queries that have shown the right data.
	proven map[string]bool
}

func startStack(t *testing.T) stack {
	s, a := stack{ruler: startRuler(t), jaeger: startJaeger(t), proven: map[string]bool{}}, freeAddresses(t, 2)
	config, err := os.ReadFile("../deploy/compose/collector.yaml")
	must(t, err)
	// Jaeger's program is a distribution of the Collector, and has all the parts that this configuration names.
	collector := exec.Command(build(t, "servers/jaeger", "github.com/jaegertracing/jaeger/cmd/jaeger"), "--config=env:CONFIG")
	collector.Env = []string{"CONFIG=" + strings.NewReplacer(
		"0.0.0.0:4317", a[0], "0.0.0.0:4318", a[1], "http://prometheus:9090", string(s.prometheus),
		"http://tempo:4318", strings.TrimSuffix(s.endpoints["http/protobuf"], "/v1/traces"),
	).Replace(string(config))}
	background(t, collector)
	s.collector = "http://" + a[1]
	await(t, "the Collector", func() bool { return strings.Contains(fmt.Sprint(get(s.collector, nil)), "404") })
	return s
}

func TestDashboards(t *testing.T) {
	s := startStack(t)
	t.Run("replayed", s.checkReplayed)
	t.Run("live", s.checkLive)
	if t.Failed() {
		return
	}
	for _, name := range []string{"fleet", "job", "process"} {
		b := readBoard(t, name)
		for _, p := range b.Panels {
			for _, q := range p.Targets {
				if !s.proven[b.UID+q.Expr+q.Query] {
					t.Errorf("%s, %s: no check has data for %s", name, p.Title, q.Expr+q.Query)
				}
			}
		}
		checkLinks(t, b)
	}
}

// checkLinks holds links between dashboards to the variables that their targets have.
func checkLinks(t *testing.T, b board) {
	for _, link := range regexp.MustCompile(`/d/gpuspan-(\w+)\?([^"]*)`).FindAllStringSubmatch(b.text, -1) {
		to := readBoard(t, link[1])
		for _, variable := range regexp.MustCompile(`var-(\w+)=`).FindAllStringSubmatch(link[2], -1) {
			if !strings.Contains(to.text, fmt.Sprintf(`"name": %q`, variable[1])) {
				t.Errorf("%s links to the variable %s, which %s lacks", b.UID, variable[1], to.UID)
			}
		}
	}
}

func panelWorkloads() []workload {
	in := func(namespace string) func(*activity.Process) {
		return func(p *activity.Process) {
			p.Namespace, p.Pod, p.Tracer = namespace, fmt.Sprint("pod", *p.Rank), "fake"
		}
	}
	jobless := func(host string) func(*activity.Process) {
		return func(p *activity.Process) { p.Job, p.Rank, p.WorldSize, p.Host = "", nil, 0, host }
	}
	var turns int
	return []workload{
		// Rank 1's kernels take 1.05 s for the other ranks' 0.75 s, so a step takes 1.3 s.
		{name: "train", ranks: 3, describe: in("red"), plant: func(t *turn) {
			if t.rank == 1 {
				t.slowness = 1.4
			}
		}},
		{name: "hung", ranks: 2, describe: in("blue"), plant: func(t *turn) {
			if t.rank == 1 && t.at >= 4*time.Minute {
				t.last = idle
			}
		}},
		// A step takes 2 s, half of it in a graph that is looked into at first, and loses 100 records.
		// Steps with a loss are not counted.
		{
			name: "graphs", ranks: 1, describe: in("green"), plant: func(t *turn) { t.lost = 100 },
			more: func(j *fakejob.Job) {
				turns++
				j.Replay(1, turns < 4, time.Second, "softmax_kernel")
			}, moreTime: time.Second,
		},
		{
			name: "server", ranks: 1, describe: jobless("rack"),
			more: func(j *fakejob.Job) { j.Replay(1, false, time.Second, "decode") }, moreTime: time.Second,
		},
		// Every 20 s, one step waits 5 s for the host.
		{
			name: "alone", ranks: 1, describe: jobless("desk"),
			plant: func(t *turn) {
				if t.at%(20*time.Second) == 14*time.Second {
					t.delay = 5 * time.Second
				}
			},
		},
	}
}

func (s stack) checkReplayed(t *testing.T) {
	const length, step = 10 * time.Minute, 1.3
	workloads := panelWorkloads()
	start := s.send(t, length, workloads, "OTEL_EXPORTER_OTLP_ENDPOINT="+s.collector)
	for at := time.Minute; at < length; at += time.Minute {
		s.evaluate(t, start.Add(at))
	}
	check := func(name string, chosen map[string]string, want map[string]figures) view {
		// The window holds whole periods of the slow steps.
		v := s.open(t, name, 195*time.Second, chosen)
		v.moment = start.Add(9*time.Minute + 25*time.Second)
		for _, fault := range v.faults(t, want, s.proven) {
			t.Error(fault)
		}
		return v
	}
	rows := func(row string, columns figures, more ...figures) figures {
		all := figures{}
		for column, value := range columns {
			all[row+" "+column] = value
		}
		for _, other := range more {
			maps.Copy(all, other)
		}
		return all
	}
	const gemm, norm, reduce = "sm90_xmma_gemm*", "layer_norm_kernel", fakejob.AllReduce
	small := about(0.05 / step)

	check("fleet", nil, map[string]figures{
		"Processes": {"": exactly(8)}, "GPUs in use": {"": exactly(8)}, "Alerts": {"": exactly(6)},
		"Firing alerts": {
			"GpuspanJobHung critical blue/hung": exactly(1), "GpuspanRankStoppedFirst critical blue/hung 1 node0": exactly(1),
			"GpuspanStraggler warning red/train 1 node0": exactly(1), "GpuspanSlowGPU warning red/train 1 node0": exactly(1),
			"GpuspanDataLoss warning green/graphs node0": exactly(1), "GpuspanInputBound info gpuspan/desk/100": exactly(1),
		},
		"Jobs": rows("train red", figures{
			"Processes": exactly(3), "Step": about(step), "Compute": about(0.85 / step), "Communication": about(0.35 / step), "Memory": small, "Idle": small,
		}, rows("hung blue", figures{"Processes": exactly(2), "Idle": about(0.5), "Unobserved": about(0.5)}),
			rows("graphs green", figures{
				"Processes": exactly(1), "Compute": about(0.375), "Graph": about(0.5), "Communication": about(0.075),
				"Memory": about(0.025), "Unobserved": about(0.025),
			})),
		"Processes of no job": rows("desk GPU-alone-0", figures{"Compute": about(0.75 * 0.75), "Idle": about(0.25 + 0.75*0.05)},
			rows("rack GPU-server-0", figures{"Compute": about(0.375), "Graph": about(0.5), "Idle": about(0.025)})),
	})
	check("fleet", map[string]string{"namespace": "red", "node": "node0"}, map[string]figures{
		"Processes": {"": exactly(3)}, "Computing": {"": about(0.85 / step)},
		"Time by state":      {"compute": about(2.55 / step), "communication": about(1.05 / step), "memory": about(0.15 / step), "idle": about(0.15 / step)},
		"Idle time by cause": {"host_busy": about(0.15 / step)},
	})

	byRank := func(others, slow float64) figures {
		return figures{"0 node0": about(others / step), "1 node0": about(slow / step), "2 node0": about(others / step)}
	}
	rankRow := func(rank int, compute float64) figures {
		return rows(fmt.Sprintf("%d node0 %s", rank, gpuOf("train", rank)), figures{
			"Step": about(step), "Compute": about(compute / step), "Communication": about((1.2 - compute) / step), "Memory": small, "Idle": small,
		})
	}
	train := check("job", map[string]string{"job": "train"}, map[string]figures{
		"Step time":            {"median": bucketed(step), "p99": bucketed(step)},
		"Time by state":        {"compute": about(0.85 / step), "communication": about(0.35 / step), "memory": small, "idle": small},
		"Idle time by cause":   {"host_busy": small},
		"Kernel time by class": {"gemm": about(0.68 / step), "normalization": about(0.17 / step), "all_reduce": about(0.35 / step)},
		"Heaviest kernels":     {gemm: about(0.68 / step), norm: about(0.17 / step), reduce: about(0.35 / step)},
		"Ranks":                rows("", nil, rankRow(0, 0.75), rankRow(1, 1.05), rankRow(2, 0.75)),
		"Computing":            byRank(0.75, 1.05), "Only communicating": byRank(0.45, 0.15), "Idle or copying": byRank(0.1, 0.1),
		"Stragglers": {"1 node0 (gpu)": about(0.3 / step)}, "Slow GPUs": {"1 node0": about(0.3 / step)},
		"Stalled ranks": {}, "Ranks that stopped first": {},
	})
	check("job", map[string]string{"job": "train", "rank": "1"}, map[string]figures{"Computing": {"1 node0": about(1.05 / step)}})
	hung := check("job", map[string]string{"job": "hung", "namespace": "blue"}, map[string]figures{
		"Stalled ranks":            {"0 node0 " + reduce + " " + norm + " GPU-hung-0 For": {310, 325}},
		"Ranks that stopped first": {"1 node0 never_entered": exactly(1)},
		"Stragglers":               {}, "Slow GPUs": {},
	})

	classes := figures{"gemm": about(0.3), "normalization": about(0.075), "all_reduce": about(0.075), "softmax (estimated)": about(0.5)}
	kernels := figures{gemm: about(0.3), norm: about(0.075), reduce: about(0.075), "softmax_kernel (estimated)": about(0.5)}
	check("job", map[string]string{"job": "graphs"}, map[string]figures{
		"Kernel time by class": classes, "Heaviest kernels": kernels,
		"Ranks": rows("0 node0 GPU-graphs-0", figures{
			"Compute": about(0.375), "Graph": about(0.5), "Communication": about(0.075), "Memory": about(0.025), "Unobserved": about(0.025),
		}),
	})
	check("process", map[string]string{"job": "graphs"}, map[string]figures{
		"Identity":             {"python 100 node0 green pod0 graphs fake": exactly(1)},
		"Kernel time by class": classes, "Heaviest kernels": kernels,
		"Unobserved time by reason": {"ring_full": about(0.025)}, "Records lost a second": {"ring_full": about(50)},
		"Graph replays": {"*": about(0.5)},
	})
	slow := check("process", map[string]string{"job": "train", "rank": "1"}, map[string]figures{
		"Findings":              {"communication": about(0.15 / step)},
		"Time by state":         {"compute": about(1.05 / step), "communication": about(0.15 / step), "memory": small, "idle": small},
		"Idle time by cause":    {"host_busy": small},
		"Step time":             {"median": bucketed(step), "p99": bucketed(step)},
		"Kernel duration":       {"median": bucketed(0.105), "p99": bucketed(0.21)},
		"Copies":                {"host_to_device": about(uploadBytes / step)},
		"GPU time by range":     {"forward": about(0.84 / step), "step #": about(1.1 / step)},
		"Driver calls a second": {"launch": about(11 / step)},
		"Launch delay":          {"median": bucketed(4e-6), "p99": bucketed(4e-6)},
	})
	id := s.query(t, `target_info{host_name="desk"}`)[0].Metric["instance"]
	alone := check("process", map[string]string{"process": id}, map[string]figures{
		"Step time": {"median": bucketed(1), "p99": bucketed(6)}, "Time lost to slow steps": {"beyond the median": about(0.25)},
	})

	s.checkTraces(t, train, map[string][]string{"Slow steps and stalls": nil})
	s.checkTraces(t, hung, map[string][]string{"Slow steps and stalls": {"GPU stall"}})
	s.checkTraces(t, slow, map[string][]string{"Slow steps and stalls": nil, "Sampled steps and windows": {"GPU step", "GPU window"}})
	s.checkTraces(t, alone, map[string][]string{"Slow steps and stalls": {"slow GPU step"}, "Sampled steps and windows": {"GPU step", "GPU window"}})
}

// checkTraces checks the names of the spans that each list of traces has, and that the view's exemplars lead to traces
// that its link finds.
func (s stack) checkTraces(t *testing.T, v view, want map[string][]string) {
	t.Helper()
	link, err := url.Parse(v.fill(t, v.Links[1].URL))
	must(t, err)
	var panes struct{ Traces struct{ Queries []target } }
	must(t, json.Unmarshal([]byte(link.Query().Get("panes")), &panes))
	all := s.search(t, panes.Traces.Queries[0].Query)

	for _, p := range v.Panels {
		for _, q := range p.Targets {
			if q.Query != "" {
				var names []string
				for _, span := range s.search(t, v.fill(t, q.Query)) {
					names = append(names, span.Name)
				}
				if slices.Sort(names); !slices.Equal(slices.Compact(names), want[p.Title]) {
					t.Errorf("%s, %s: found %q, want %q", v.UID, p.Title, slices.Compact(names), want[p.Title])
				}
				s.proven[v.UID+q.Query] = s.proven[v.UID+q.Query] || len(names) > 0
			}
			if !q.Exemplar {
				continue
			}
			ids := s.exemplars(t, v.fill(t, q.Expr))
			if len(ids) == 0 || slices.ContainsFunc(ids, func(id [2]string) bool {
				return !slices.ContainsFunc(all, func(s span) bool { return [2]string{s.TraceID, s.SpanID} == id })
			}) {
				t.Errorf("%s, %s: not all of %d exemplars lead to its spans", v.UID, p.Title, len(ids))
			}
		}
	}
}

// search does for Jaeger's spans what Tempo would, in the part of TraceQL that the dashboards use.
func (j jaeger) search(t *testing.T, traceQL string) (spans []span) {
	t.Helper()
	m := regexp.MustCompile(`^\{resource\.(\S+) = "([^"]*)"(?: && name =~ "([^"]*)")?\}$`).FindStringSubmatch(traceQL)
	if m == nil {
		t.Fatalf("cannot run %s", traceQL)
	}
	var answer struct {
		Result struct {
			ResourceSpans []struct {
				Resource   span
				ScopeSpans []struct{ Spans []span }
			}
		}
	}
	must(t, get(j.api+"/traces?"+url.Values{
		"query.service_name": {"gpuspan"}, "query.num_traces": {"10000"},
		"query.start_time_min": {time.Now().Add(-time.Hour).Format(time.RFC3339)},
		"query.start_time_max": {time.Now().Add(time.Minute).Format(time.RFC3339)},
	}.Encode(), &answer))
	name := regexp.MustCompile("^(?:" + m[3] + ")$")
	for _, r := range answer.Result.ResourceSpans {
		for _, a := range r.Resource.Attributes {
			if a.Key != m[1] || a.Value.StringValue != m[2] {
				continue
			}
			for _, scope := range r.ScopeSpans {
				spans = append(spans, slices.DeleteFunc(scope.Spans, func(s span) bool { return m[3] != "" && !name.MatchString(s.Name) })...)
			}
		}
	}
	return spans
}
