package main

import (
	"fmt"

	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/grafana/grafana-foundation-sdk/go/units"
)

const (
	inJob      = `k8s_namespace_name=~"$namespace", gpuspan_job="$job"`
	inRanks    = inJob + `, rank=~"$rank"`
	rankLabels = "instance, rank, host_name, gpu"
	rankLegend = "{{rank}} {{host_name}}"
	jobTraces  = `resource.gpuspan.job = "${job}"`
)

var toRank = open("process", "var-process=${__field.labels.instance}&var-gpu=${__field.labels.gpu}")

func byRank(title, help, unit, expr string) panel {
	return panel{width: third, title: title, help: help, unit: unit, address: toRank, queries: one(rankLegend, expr)}
}

func statesByRank(states string) string {
	return sumBy(rankLabels, rate(gpuTime, fmt.Sprintf("%s, state=~%q", inRanks, states)))
}

// deviceByRank gives each rank a value of its GPU.
func deviceByRank(series string) string {
	return fmt.Sprintf("group by (%s) (%s) * on (gpu) group_left max by (gpu) (%s)", rankLabels, running("gpuspan_stalls_total", inRanks), series)
}

// meanShares splits the time of the job's average GPU.
func meanShares(label, counter string) []query { return perMeanGPU(split(label, counter, inRanks)) }

func perMeanGPU(queries []query) []query {
	for i := range queries {
		queries[i].expr += " / scalar(sum(" + rate(gpuTime, inRanks) + "))"
	}
	return queries
}

func heaviest(queries []query) []query {
	for i := range queries {
		queries[i].expr = "topk(10, " + queries[i].expr + ")"
	}
	return queries
}

// recorded picks the job's own from a recording rule's series.
func recorded(series string) string {
	return series + " and on (instance) last_over_time(gpuspan_process_running{" + inRanks + "}[30m])"
}

var job = board{
	name: "job", traces: "{" + jobTraces + "}",
	variables: []*dashboard.QueryVariableBuilder{
		namespaces, variable("job", "gpuspan_job", `gpuspan_process_running{k8s_namespace_name=~"$namespace"}`),
		orAll(variable("rank", "rank", "gpuspan_process_running{"+inJob+"}").Multi(true)),
	},
	sections: []section{{"The job", []panel{
		{width: third, title: "Step time", unit: units.Seconds, exemplars: true, queries: quantiles(stepTime, inRanks)},
		{kind: stacked, width: third, title: "Time by state", unit: share, exemplars: true, queries: meanShares("state", gpuTime)},
		{kind: stacked, width: third, title: "Idle time by cause", unit: share, queries: meanShares("cause", idleTime)},
		{kind: stacked, width: half, title: "Kernel time by class", unit: share, queries: perMeanGPU(estimates("class", classTime, inRanks))},
		{
			width: half, title: "Heaviest kernels", unit: share, exemplars: true,
			queries: heaviest(perMeanGPU(estimates("kernel", kernelTime, inRanks))),
		},
	}}, {"Ranks side by side", []panel{
		{
			kind: table, width: full, title: "Ranks", labels: []string{"rank", "host_name", "gpu", "instance"}, address: toProcess,
			help:    "Sort by Communication: the rank with the least is the one that the others wait for.",
			queries: append([]query{stepColumn(rankLabels, inRanks)}, stateColumns(rankLabels, inRanks, allStates...)...),
		},
		byRank("Computing", "In kernels and graph replays.", share, statesByRank("compute|graph")),
		byRank("Only communicating", "A line below the others is the rank that they wait for.", share, statesByRank("communication")),
		byRank("Idle or copying", "A line above the others has a slow host.", share, statesByRank("idle|memory")),
		{
			width: half, title: "Stragglers", unit: share, address: toRank, help: "The time that the median rank waits for each. It needs the recording rules.",
			queries: one(rankLegend+" ({{cause}})", "topk(8, "+recorded("gpuspan:straggling:ratio2m > 0.02")+")"),
		},
		{
			width: half, title: "Slow GPUs", unit: share, address: toRank,
			help:    "The time that each loses by running the same kernels more slowly than the median rank. It needs the recording rules.",
			queries: one(rankLegend, "topk(8, "+recorded("gpuspan:slower_kernels:ratio2m > 0.02")+")"),
		},
		byRank("Tensor core activity", "", share, deviceByRank(`hw_gpu_activity_ratio{hw_gpu_unit="tensor"}`)),
		byRank("SM clock", "", units.Hertz, deviceByRank(`hw_gpu_speed_hertz{hw_gpu_unit="sm"}`)),
		byRank("Temperature", "", units.Celsius, deviceByRank(`hw_temperature_celsius{hw_sensor_location="core"}`)),
	}}, {"Hangs and slow steps", []panel{
		{
			kind: table, width: half, title: "Stalled ranks", labels: []string{"rank", "host_name", "stuck", "last_finished", "gpu", "instance"},
			address: toProcess, queries: []query{{"For", running("gpuspan_stall_duration_seconds > 0", inRanks), units.Seconds}},
		},
		{
			kind: table, width: half, title: "Ranks that stopped first", labels: []string{"rank", "host_name", "why", "stuck"},
			help: "Filled three minutes into a hang. It needs the recording rules.", queries: one("", recorded("gpuspan:hang:suspect")),
		},
		{
			kind: traces, width: full, title: "Slow steps and stalls",
			queries: one("", "{"+jobTraces+` && name =~ "slow GPU step|GPU stall"}`),
		},
	}}},
}
