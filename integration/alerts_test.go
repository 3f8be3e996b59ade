package integration

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gpuspan/gpuspan/activity"
	"github.com/gpuspan/gpuspan/internal/fakejob"
)

const (
	// Faults begin at faultAt, and the rules are run until runFor.
	faultAt = 8 * time.Minute
	runFor  = 20 * time.Minute
)

// key is an alert's name and the labels that blame something.
func (a alert) key() string {
	parts := []string{strings.TrimPrefix(a.Labels["alertname"], "Gpuspan")}
	for _, label := range []string{"rank", "cause", "why", "reason", "signal"} {
		if value := a.Labels[label]; value != "" {
			parts = append(parts, label+"="+value)
		}
	}
	return strings.Join(parts, " ")
}

// from plants a fault in one rank, or in all for a rank below zero.
func from(rank int, plant func(*turn)) func(*turn) {
	return func(t *turn) {
		if t.at >= faultAt && (rank < 0 || t.rank == rank) {
			plant(t)
		}
	}
}

// once plants a fault in a single step.
func once(rank int, plant func(*turn)) func(*turn) {
	done := false
	return from(rank, func(t *turn) {
		if !done {
			done = true
			plant(t)
		}
	})
}

// scenario lists each alert that its workload must raise, and the minute after the fault in which it must
// first do so. Any other is a failure.
type scenario struct {
	workload
	want map[string]float64
}

func scenarios() []scenario {
	const hung, regressed = "JobHung", "StepTimeRegression"
	four := func(name string, plant func(*turn)) workload { return workload{name: name, ranks: 4, plant: plant} }
	inTeam := func(team string, w workload) workload {
		w.describe = func(p *activity.Process) { p.Job, p.Namespace = "train", team }
		w.name = team + "/train"
		return w
	}
	return []scenario{
		{four("healthy", nil), nil},
		{four("finishes", from(-1, func(t *turn) { t.last = exit })), nil},
		{four("saves-a-checkpoint", once(0, func(t *turn) { t.delay = 2 * time.Minute })), nil},
		{four("uneven-stages", func(t *turn) { t.layers += 3 * (t.rank / 3) }), nil},
		{workload{name: "has-a-helper", ranks: 4, stray: true}, nil},
		// Two teams' jobs of one name, on GPUs of different speeds, are not compared.
		{inTeam("red", four("", nil)), nil},
		{inTeam("blue", workload{ranks: 2, plant: func(t *turn) { t.slowness *= 1.5 }}), nil},

		{four("never-enters", from(2, func(t *turn) { t.last = idle })),
			map[string]float64{hung: 4, "RankStoppedFirst rank=2 why=never_entered": 4}},
		{four("loses-a-rank", from(1, func(t *turn) { t.last = exit })),
			map[string]float64{hung: 4, "RankStoppedFirst rank=1 why=gone": 4}},
		{four("stuck-kernel", from(3, func(t *turn) { t.last = stuckIn(fakejob.GEMM) })),
			map[string]float64{hung: 4, "RankStoppedFirst rank=3 why=stuck_in_own_work": 4}},
		{four("all-stuck", from(2, func(t *turn) { t.layers, t.last = 1, stuckIn(fakejob.AllReduce) })),
			map[string]float64{hung: 4, "RankStoppedFirst rank=2 why=stopped_first": 4}},
		{workload{
			name: "gpuspan/node0/100", ranks: 1, plant: from(0, func(t *turn) { t.last = stuckIn(fakejob.GEMM) }),
			describe: func(p *activity.Process) { p.Job, p.Rank, p.WorldSize = "", nil, 0 },
		}, map[string]float64{hung: 4}},
		{four("host-deadlock", from(-1, func(t *turn) { t.last = idle })), map[string]float64{"JobIdle": 11}},
		{four("slow-host", from(1, func(t *turn) { t.delay = 100 * time.Millisecond })),
			map[string]float64{"Straggler rank=1 cause=host": 7}},
		{four("slow-gpu", from(2, func(t *turn) { t.slowness = 1.3 })),
			map[string]float64{"Straggler rank=2 cause=gpu": 7, "SlowGPU rank=2": 7, regressed: 7}},
		{four("slow-loader", from(-1, func(t *turn) { t.delay = 500 * time.Millisecond })),
			map[string]float64{"InputBound": 7, regressed: 7}},
		{four("slower-code", from(-1, func(t *turn) { t.slowness *= 1.3 })), map[string]float64{regressed: 7}},
		{four("full-ring", once(3, func(t *turn) { t.lost = 1000 })), map[string]float64{"DataLoss reason=ring_full": 1}},
	}
}

func TestAlerts(t *testing.T) {
	r, all := startRuler(t), scenarios()
	var workloads []workload
	for _, s := range all {
		workloads = append(workloads, s.workload)
	}
	start := r.send(t, runFor+time.Minute, workloads, r.endpoint())

	// first has the minutes from the fault to each alert, by workload.
	first := map[string]map[string]float64{}
	// This one needs a running agent, which TestDashboards has.
	fired := map[string]bool{"GpuspanExportFailing": true}
	for at := 30 * time.Second; at <= runFor; at += 30 * time.Second {
		for _, a := range r.evaluate(t, start.Add(at)) {
			name, summary := a.Labels["workload"], a.Annotations["summary"]
			if first[name] == nil {
				first[name] = map[string]float64{}
			}
			if _, seen := first[name][a.key()]; seen {
				continue
			}
			first[name][a.key()], fired[a.Labels["alertname"]] = (at - faultAt).Minutes(), true
			t.Logf("after %v: %s", at-faultAt, summary)
			if a.State != "firing" || !strings.Contains(summary, name) || strings.Contains(summary, "<") {
				t.Errorf("the alert is %+v", a)
			}
		}
	}
	for _, s := range all {
		got := first[s.name]
		delete(first, s.name)
		if !maps.EqualFunc(got, s.want, func(got, want float64) bool { return got >= max(0, want-1) && got <= want }) {
			t.Errorf("%s raised %v, in minutes after the fault; want %v", s.name, got, s.want)
		}
	}
	if len(first) > 0 {
		t.Errorf("there are alerts for unknown workloads: %v", first)
	}

	rules, err := os.ReadFile(rulesFile)
	must(t, err)
	manual, err := os.ReadFile("../docs/dashboards.md")
	must(t, err)
	for _, rule := range regexp.MustCompile(`- (alert|record): (\S+)`).FindAllStringSubmatch(string(rules), -1) {
		if rule[1] == "alert" && !fired[rule[2]] {
			t.Errorf("no scenario raises %s", rule[2])
		}
		if !strings.Contains(string(manual), "`"+rule[2]+"`") {
			t.Errorf("the manual does not have %s", rule[2])
		}
	}
}

func TestStragglerAmongManyRanks(t *testing.T) {
	const ranks, planted = 1024, 731
	r := startRuler(t)
	start := r.send(t, 8*time.Minute, []workload{{name: "large", ranks: ranks, plant: func(t *turn) {
		if t.rank == planted {
			t.slowness = 1.2
		}
	}}}, r.endpoint(), "OTEL_EXPORTER_OTLP_COMPRESSION=none", "OTEL_METRIC_EXPORT_INTERVAL=30000")

	var alerts []alert
	for at := 90 * time.Second; at <= 7*time.Minute; at += 110 * time.Second {
		alerts = r.evaluate(t, start.Add(at))
	}
	var got []string
	for _, a := range alerts {
		t.Log(a.Annotations["summary"])
		got = append(got, a.key()+" "+a.Labels["host_name"]+" "+a.Labels["gpu"])
	}
	place := fmt.Sprintf(" node%d %s", planted/ranksPerHost, gpuOf("large", planted))
	want := []string{fmt.Sprintf("SlowGPU rank=%d%s", planted, place), fmt.Sprintf("Straggler rank=%d cause=gpu%s", planted, place)}
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	end := start.Add(8 * time.Minute)
	if compared := len(r.queryAt(t, end, `last_over_time(gpuspan:lag:ratio2m[2m])`)); compared != ranks {
		t.Errorf("%d ranks were compared", compared)
	}
	if most := r.queryAt(t, end, `max(count by (instance) ({__name__=~"gpuspan:.*", instance!=""}))`); most[0].value() > 8 {
		t.Errorf("the rules add %v series to a rank", most[0].value())
	}
}
