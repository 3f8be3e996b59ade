package main

import (
	"fmt"
	"strings"

	"github.com/grafana/grafana-foundation-sdk/go/units"
)

const (
	gpuTime    = "gpuspan_gpu_time_seconds_total"
	idleTime   = "gpuspan_idle_time_seconds_total"
	kernelTime = "gpuspan_kernel_time_seconds_total"
	classTime  = "gpuspan_class_time_seconds_total"
	stepTime   = "gpuspan_step_duration_seconds"
)

var allStates = []string{"compute", "graph", "communication", "memory", "idle", "unobserved"}

func one(name, expr string) []query { return []query{{name: name, expr: expr}} }

// rate is that of a counter's series that match.
func rate(counter, matchers string) string {
	return fmt.Sprintf("rate(%s{%s}[$__rate_interval])", counter, matchers)
}

func sumBy(labels, expr string) string { return fmt.Sprintf("sum by (%s) (%s)", labels, expr) }

// split has a line for each value of a label.
func split(label, counter, matchers string) []query {
	return one("{{"+label+"}}", sumBy(label, rate(counter, matchers)))
}

// quantiles of a histogram. Where nothing was counted there is a gap.
func quantiles(histogram, matchers string) []query {
	of := func(q string) string {
		return fmt.Sprintf("histogram_quantile(%s, sum(%s)) >= 0", q, rate(histogram, matchers))
	}
	return []query{{name: "median", expr: of("0.5")}, {name: "p99", expr: of("0.99")}}
}

// estimates is split, with what comes from sampling apart and marked.
func estimates(label, counter, matchers string) []query {
	return []query{
		split(label, counter, matchers+`, estimated="false"`)[0],
		{name: "{{" + label + "}} (estimated)", expr: sumBy(label, rate(counter, matchers+`, estimated="true"`))},
	}
}

// running keeps what belongs to processes that have not ended.
func running(expr, matchers string) string {
	return fmt.Sprintf("%s and on (instance) gpuspan_process_running{%s} == 1", expr, matchers)
}

func countRunning(by, matchers string) string {
	return fmt.Sprintf("count by (%s) (gpuspan_process_running{%s} == 1)", by, matchers)
}

// stateColumns has the share of time in each state.
func stateColumns(by, matchers string, states ...string) (columns []query) {
	for _, state := range states {
		columns = append(columns, query{
			name: strings.ToUpper(state[:1]) + state[1:], unit: share,
			expr: fmt.Sprintf("avg by (%s) (%s)", by, running(rate(gpuTime, fmt.Sprintf("%s, state=%q", matchers, state)), matchers)),
		})
	}
	return columns
}

func stepColumn(by, matchers string) query {
	return query{"Step", fmt.Sprintf("histogram_avg(%s) > 0", sumBy(by, running(rate(stepTime, matchers), matchers))), units.Seconds}
}
