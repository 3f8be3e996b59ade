package integration

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/gpuspan/gpuspan/activity"
	"github.com/gpuspan/gpuspan/internal/fakejob"
	"github.com/gpuspan/gpuspan/internal/recording"
)

// The parts of a healthy step, which takes a second. Its AllReduce ends on all ranks at once.
const (
	uploadTime = 50 * time.Millisecond
	layerTime  = 75 * time.Millisecond
	layers     = 8
	normTime   = 150 * time.Millisecond
	reduceTime = 150 * time.Millisecond
	hostTime   = 50 * time.Millisecond

	uploadBytes  = 100_000_000
	stallAfter   = 30 * time.Second
	ranksPerHost = 8
)

// turn is what one rank does in one step.
type turn struct {
	rank int
	// at is when the step begins, from the start of the workload.
	at time.Duration

	// slowness multiplies kernel times, and delay adds to the host's.
	slowness float64
	delay    time.Duration
	layers   int
	// lost records take the place of the host's time.
	lost uint64
	// last, if any rank has one, makes this the final step. It is what the rank does in place of waiting in the AllReduce.
	last func(j *fakejob.Job, rest time.Duration)
}

func (t turn) work() time.Duration {
	return hostTime + t.delay + uploadTime + time.Duration(t.layers)*t.scaled(layerTime) + t.scaled(normTime)
}

func (t turn) scaled(d time.Duration) time.Duration { return time.Duration(float64(d) * t.slowness) }

// These are ways to end.
func exit(*fakejob.Job, time.Duration) {}

func idle(j *fakejob.Job, rest time.Duration) { j.Wait(rest) }

func stuckIn(kernel string) func(*fakejob.Job, time.Duration) {
	return func(j *fakejob.Job, rest time.Duration) {
		j.Stall(kernel, stallAfter)
		j.Wait(rest - stallAfter)
	}
}

// workload is a data-parallel job whose GPUs differ by up to 1%, as healthy ones do.
type workload struct {
	name  string
	ranks int
	// plant changes a healthy turn.
	plant func(*turn)
	// describe changes a process's identity, and more adds to the end of each step.
	describe func(*activity.Process)
	more     func(*fakejob.Job)
	moreTime time.Duration
	// stray gives rank 0 a helper process, which inherits its rank, copies once and then sits idle.
	stray bool
}

func gpuOf(workload string, rank int) string { return fmt.Sprintf("GPU-%s-%d", workload, rank) }

// steps returns the turns of each step, and when the last rank reaches its AllReduce.
func (w workload) steps(length time.Duration) (steps [][]turn, slowest []time.Duration) {
	for at := time.Duration(0); at < length; at += slowest[len(slowest)-1] + reduceTime + w.moreTime {
		turns, longest := make([]turn, w.ranks), time.Duration(0)
		for rank := range turns {
			speed := rand.New(rand.NewPCG(1, uint64(rank))).Float64()
			turns[rank] = turn{rank: rank, at: at, slowness: 1 - speed/100, layers: layers}
			if rank == 0 {
				turns[rank].slowness = 1
			}
			if w.plant != nil {
				w.plant(&turns[rank])
			}
			longest = max(longest, turns[rank].work())
		}
		steps, slowest = append(steps, turns), append(slowest, longest)
		if slices.ContainsFunc(turns, func(t turn) bool { return t.last != nil }) {
			break
		}
	}
	return steps, slowest
}

func (w workload) write(t *testing.T, to *recording.Writer, length time.Duration) {
	steps, slowest := w.steps(length)
	for rank := range w.ranks {
		j := fakejob.New(rank)
		p := j.Process
		p.ID, p.Job, p.WorldSize, p.Host = fmt.Sprint(w.name, rank), w.name, w.ranks, fmt.Sprint("node", rank/ranksPerHost)
		if w.describe != nil {
			w.describe(p)
		}
		for i, turns := range steps {
			mine := turns[rank]
			j.Range("step #", uint64(i+1), func() { mine.compute(j) })
			switch rest := length - mine.at - mine.work(); {
			case mine.last != nil:
				mine.last(j, rest)
			case i == len(steps)-1 && mine.at+slowest[i]+reduceTime+w.moreTime < length:
				stuckIn(fakejob.AllReduce)(j, rest)
			default:
				j.Kernel(fakejob.AllReduce, slowest[i]-mine.work()+reduceTime)
				if w.more != nil {
					w.more(j)
				}
			}
		}
		writeSparsely(t, to, j, gpuOf(w.name, rank))
	}
	if w.stray {
		j := fakejob.New(0)
		j.Process.ID, j.Process.Job = w.name+"helper", w.name
		j.Upload(1, time.Millisecond)
		j.Wait(length)
		writeSparsely(t, to, j, gpuOf(w.name, 0))
	}
}

func (t turn) compute(j *fakejob.Job) {
	if t.lost > 0 {
		j.Lose(t.lost, hostTime)
	} else {
		j.Wait(hostTime + t.delay)
	}
	j.Upload(uploadBytes, uploadTime)
	j.Range("forward", 0, func() {
		for range t.layers {
			j.Kernel(fakejob.GEMM, t.scaled(layerTime))
		}
	})
	j.Kernel(fakejob.Norm, t.scaled(normTime))
}

// writeSparsely keeps one watermark in five seconds, which makes a long job quick to replay.
func writeSparsely(t *testing.T, to *recording.Writer, j *fakejob.Job, gpu string) {
	const every = 50
	merged := activity.Batch{Process: j.Process, Devices: []activity.Device{{UUID: gpu, Model: "NVIDIA H100"}}}
	for n, b := 1, new(activity.Batch); j.Next(b) == nil; n++ {
		merged.Names, merged.Ended = append(merged.Names, b.Names...), b.Ended
		for _, r := range b.Records {
			if r.Kind != activity.Watermark || n%every == 0 {
				merged.Records = append(merged.Records, r)
			}
		}
		if n%every == 0 || b.Ended {
			must(t, to.Write(&merged))
			merged = activity.Batch{Process: j.Process}
		}
	}
}

// send replays workloads of one length through the gpuspan command, and returns when they began.
func (p prometheus) send(t *testing.T, length time.Duration, workloads []workload, env ...string) time.Time {
	file, err := os.Create(filepath.Join(t.TempDir(), "workloads.gpuspan"))
	must(t, err)
	to, err := recording.NewWriter(file)
	must(t, err)
	var processes int
	for _, w := range workloads {
		w.write(t, to, length)
		if processes += w.ranks; w.stray {
			processes++
		}
	}
	must(t, to.Close())
	must(t, file.Close())
	cmd := exec.Command(build(t, "..", "./cmd/gpuspan"), "replay", file.Name())
	cmd.Env = env
	output(t, cmd)
	await(t, "each process's last point", func() bool {
		return p.number(t, "count(last_over_time(gpuspan_process_running[1h]) == 0)") == float64(processes)
	})
	first := p.number(t, `min(min_over_time(timestamp(gpuspan_process_running)[1h:1s]))`)
	return time.UnixMilli(int64(first * 1000))
}

// endpoint is the variable that makes gpuspan send its metrics straight here.
func (p prometheus) endpoint() string {
	return "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT=" + string(p) + "/api/v1/otlp/v1/metrics"
}
