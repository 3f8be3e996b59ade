package main

import (
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/grafana/grafana-foundation-sdk/go/units"
)

const (
	inProcess     = `instance="$process"`
	onGPU         = inProcess + `, gpu="$gpu"`
	processTraces = `resource.service.instance.id = "${process}"`
)

var process = board{
	name: "process", traces: "{" + processTraces + "}",
	variables: []*dashboard.QueryVariableBuilder{
		orAll(variable("job", "gpuspan_job", "gpuspan_process_running")),
		orAll(variable("rank", "rank", `gpuspan_process_running{gpuspan_job=~"$job"}`)),
		variable("process", "instance", `gpuspan_process_running{gpuspan_job=~"$job", rank=~"$rank"}`),
		variable("gpu", "gpu", "gpuspan_stalls_total{"+inProcess+"}").Label("GPU"),
	},
	sections: []section{{"Where the time goes", []panel{
		{
			kind: table, width: half, title: "Identity", queries: one("", "last_over_time(target_info{"+inProcess+"}[$__range])"),
			labels: []string{"process_executable_name", "process_pid", "host_name", "k8s_namespace_name", "k8s_pod_name", "gpuspan_job", "gpuspan_tracer"},
		},
		{
			width: half, title: "Findings", unit: share, help: "The share of time at stake, over the process's life so far.",
			queries: one("{{kind}}", "gpuspan_finding_share_ratio{"+onGPU+"} > 0"),
		},
		{kind: stacked, width: third, title: "Time by state", unit: share, exemplars: true, queries: split("state", gpuTime, onGPU)},
		{kind: stacked, width: third, title: "Idle time by cause", unit: share, queries: split("cause", idleTime, onGPU)},
		{
			kind: stacked, width: third, title: "Unobserved time by reason", unit: share,
			queries: split("reason", "gpuspan_unobserved_time_seconds_total", onGPU),
		},
		{width: half, title: "Step time", unit: units.Seconds, exemplars: true, queries: quantiles(stepTime, onGPU)},
		{
			width: half, title: "Time lost to slow steps", unit: share,
			queries: one("beyond the median", "sum("+rate("gpuspan_slow_steps_extra_time_seconds_total", onGPU)+")"),
		},
	}}, {"GPU work", []panel{
		{
			width: half, title: "Heaviest kernels", unit: share, exemplars: true, help: "A kernel whose time is scaled up from sampled graph replays is marked.",
			queries: estimates("kernel", kernelTime, onGPU),
		},
		{kind: stacked, width: half, title: "Kernel time by class", unit: share, queries: estimates("class", classTime, onGPU)},
		{width: third, title: "Kernel duration", unit: units.Seconds, queries: quantiles("gpuspan_kernel_duration_seconds", onGPU)},
		{width: third, title: "Graph replays", unit: share, queries: split("graph", "gpuspan_graph_time_seconds_total", onGPU)},
		{width: third, title: "Copies", unit: units.BytesPerSecondSI, queries: split("direction", "gpuspan_copy_bytes_total", onGPU)},
	}}, {"The host", []panel{
		{
			width: third, title: "GPU time by range", unit: share, help: "Nested ranges count the same work.",
			queries: split("range", "gpuspan_range_gpu_time_seconds_total", inProcess),
		},
		{width: third, title: "Driver calls a second", unit: units.Short, queries: split("call", "gpuspan_calls_total", inProcess)},
		{
			width: third, title: "Launch delay", unit: units.Seconds, help: "From a launch to the start of its work. Near zero, the host barely keeps ahead.",
			queries: quantiles("gpuspan_launch_delay_seconds", onGPU),
		},
	}}, {"The device, and tracing itself", []panel{
		{
			width: quarter, title: "GPU memory", unit: units.BytesIEC, queries: []query{
				{name: "this process", expr: "max(gpuspan_process_gpu_memory_usage_bytes{" + onGPU + "})"},
				{name: "all processes", expr: `max(hw_gpu_memory_usage_bytes{gpu="$gpu"})`},
				{name: "size", expr: `max(hw_gpu_memory_limit_bytes{gpu="$gpu"})`},
			},
		},
		{
			width: quarter, title: "GPU activity", unit: share, help: "Of all processes on this GPU.",
			queries: one("{{hw_gpu_unit}}", `max by (hw_gpu_unit) (hw_gpu_activity_ratio{gpu="$gpu"})`),
		},
		{
			width: quarter, title: "Estimated overhead", unit: share,
			queries: one("estimated", "sum("+rate("gpuspan_overhead_estimated_time_seconds_total", inProcess)+")"),
		},
		{width: quarter, title: "Records lost a second", unit: units.Short, queries: split("reason", "gpuspan_records_lost_total", inProcess)},
	}}, {"Traces", []panel{
		{kind: traces, width: half, title: "Slow steps and stalls", queries: one("", "{"+processTraces+` && name =~ "slow GPU step|GPU stall"}`)},
		{kind: traces, width: half, title: "Sampled steps and windows", queries: one("", "{"+processTraces+` && name =~ "GPU step|GPU window"}`)},
	}}},
}
