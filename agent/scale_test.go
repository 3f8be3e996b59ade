package agent

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gpuspan/gpuspan/internal/standin"
)

// startExporting starts an agent that sends both signals to a receiver that drops them.
func (n *node) startExporting() {
	sink := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	n.t.Cleanup(sink.Close)
	n.await(n.command(me, []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + sink.URL}, append([]string{n.program}, agentArgs...)...))
}

// agentMiB is the agent's resident memory, without the rings.
func (n *node) agentMiB() (mib float64) {
	status, err := os.ReadFile("/proc/" + pid(n.agent) + "/status")
	must(n.t, err)
	for line := range strings.Lines(string(status)) {
		if fields := strings.Fields(line); fields[0] == "RssAnon:" || fields[0] == "RssFile:" {
			kib, _ := strconv.ParseFloat(fields[1], 64)
			mib += kib / 1024
		}
	}
	return mib
}

const agentCPU = "gpuspan_agent_cpu_time_seconds_total"

// BenchmarkAFullNode has 64 processes send 50,000 records a second each, for 30 s: half kernels, half their launches.
// The rate that it reports is the one that the machine let them reach.
// Without an optimizer, the search for steps keeps its history for longest.
func BenchmarkAFullNode(b *testing.B) {
	b.Run("training", func(b *testing.B) { fullNode(b, "adam") })
	b.Run("inference", func(b *testing.B) { fullNode(b, "topk") })
}

func fullNode(b *testing.B, lastKernel string) {
	const processes, steps, step, kernelsInStep = 64, 300, 100 * time.Millisecond, 2500
	for b.Loop() {
		n := newNode(b)
		n.startExporting()
		var ranks []*standin.Process
		for rank := range processes {
			ranks = append(ranks, n.workload(me, fmt.Sprint("RANK=", rank)))
		}
		n.until(processes, "gpuspan_process_running")
		began, cpuBefore, mostMiB := time.Now(), n.scrape().sum(agentCPU), 0.0
		for i := range steps {
			for _, p := range ranks {
				p.Send("kernel ncclAllReduce 5000; kernel clip 2000; kernel %s 5000; kernel embedding 2000; "+
					"repeat %d kernel gemm 9000; kernel layer_norm 2000; kernel softmax 2000; kernel gelu 5000",
					lastKernel, kernelsInStep/4-1)
			}
			for _, p := range ranks {
				p.Line()
			}
			if mostMiB = max(mostMiB, n.agentMiB()); i%150 == 149 {
				n.scrape()
			}
			time.Sleep(time.Until(began.Add(time.Duration(i+1) * step)))
		}
		took, cpu := time.Since(began).Seconds(), n.scrape().sum(agentCPU)-cpuBefore
		for _, p := range ranks {
			p.Do("sync")
			p.Finish()
		}
		n.until(0, "gpuspan_process_running")
		page := n.scrape()
		const kernels = processes * steps * kernelsInStep
		missing := 2*kernels - page.sum(kernelRuns) - page.sum("gpuspan_calls_total", "call=launch")
		b.ReportMetric(2*kernels/processes/took, "records/s/process")
		for _, stage := range []string{"vendor", "ring"} {
			b.ReportMetric(page.sum("gpuspan_agent_records_lost_total", "stage="+stage), "lost-in-"+stage)
		}
		b.ReportMetric(mostMiB, "MiB")
		b.ReportMetric(cpu/took, "cores")
		if lost := page.sum("gpuspan_agent_records_lost_total"); missing != lost {
			b.Errorf("%.0f records are missing and %.0f counted as lost, and %d processes ended abruptly", missing, lost,
				len(page.lines("gpuspan_unobserved_time", "reason=abrupt_end")))
		}
	}
}

// BenchmarkAnIdleAgent reports the share of a core that an exporting agent takes in 30 s, with one scrape in 15 s.
func BenchmarkAnIdleAgent(b *testing.B) {
	for _, processes := range []int{0, 8} {
		b.Run(fmt.Sprint(processes, "-idle-processes"), func(b *testing.B) {
			n := newNode(b)
			n.startExporting()
			for range processes {
				n.workload(me).Do("kernel k 1000; sync")
			}
			n.until(float64(processes), kernelRuns)
			for b.Loop() {
				began, before, after := time.Now(), n.scrape().sum(agentCPU), 0.0
				for range 2 {
					time.Sleep(15 * time.Second)
					after = n.scrape().sum(agentCPU)
				}
				b.ReportMetric(100*(after-before)/time.Since(began).Seconds(), "%-of-a-core")
				b.ReportMetric(n.agentMiB(), "MiB")
			}
		})
	}
}
