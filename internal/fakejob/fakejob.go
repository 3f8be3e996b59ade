// Package fakejob writes the activity of an imaginary process, for tests that need to know the right answers.
package fakejob

import (
	"fmt"
	"io"
	"time"

	"github.com/gpuspan/gpuspan/activity"
)

// Start is when every job begins.
var Start = time.Date(2026, 5, 1, 12, 0, 0, 0, time.UTC)

// The parts of a Step, and its length.
const (
	GPU       = "GPU-5e1f0c3a-7d42-4b9e-a1c8-0f6d2e9b7a53"
	GEMM      = "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x128x64_warpgroupsize1x1x1_execute_kernel"
	Norm      = "_Z17layer_norm_kernelPKfPfi"
	AllReduce = "ncclDevKernel_AllReduce_Sum_f32_RING_LL"
	StepTime  = 20 * time.Millisecond
)

const watermarkEvery = int64(100 * time.Millisecond)

// Job is a process with one GPU, which does one thing after another. It is an activity.Source, which ends when what
// has been written is read.
type Job struct {
	Process *activity.Process

	now, nextWatermark int64
	names              map[string]uint32
	correlation        uint32
	steps              uint64
	open               activity.Batch
	batches            []activity.Batch
	ended              bool
}

// New returns one rank of a job.
func New(rank int) *Job {
	start := Start.UnixNano()
	return &Job{
		Process: &activity.Process{
			ID: fmt.Sprint("process", rank), PID: 100 + rank, Host: "node1", Command: "python", Started: start, Rank: &rank,
		},
		now: start + int64(time.Millisecond), nextWatermark: start + watermarkEvery, names: map[string]uint32{"": 0},
		open: activity.Batch{Devices: []activity.Device{{UUID: GPU, Model: "NVIDIA H100"}}},
	}
}

// Now is the end of what has been written.
func (j *Job) Now() int64 { return j.now }

func (j *Job) name(name string) uint32 {
	if _, ok := j.names[name]; !ok {
		j.names[name] = uint32(len(j.names))
		j.open.Names = append(j.open.Names, name)
	}
	return j.names[name]
}

func (j *Job) add(r activity.Record) { j.open.Records = append(j.open.Records, r) }

func (j *Job) launch() {
	j.correlation++
	j.add(activity.Record{Kind: activity.Call, Start: j.now - 4000, End: j.now - 1000, Lane: 1, Correlation: j.correlation})
}

func (j *Job) work(r activity.Record, d time.Duration) {
	r.Start, r.End, r.Lane, r.Correlation = j.now, j.now+int64(d), 7, j.correlation
	j.add(r)
	j.Wait(d)
}

// Wait lets time pass.
func (j *Job) Wait(d time.Duration) {
	for j.now += int64(d); j.nextWatermark <= j.now; j.nextWatermark += watermarkEvery {
		j.add(activity.Record{Kind: activity.Watermark, Start: j.nextWatermark - 10_000, End: j.nextWatermark})
		j.batches, j.open = append(j.batches, j.open), activity.Batch{}
	}
}

// Kernel runs a kernel, 4 µs after its launch.
func (j *Job) Kernel(symbol string, d time.Duration) {
	j.launch()
	j.work(activity.Record{Kind: activity.Kernel, Name: j.name(symbol)}, d)
}

// Upload copies to the GPU.
func (j *Job) Upload(bytes uint64, d time.Duration) {
	j.launch()
	j.work(activity.Record{Kind: activity.Copy, Value: bytes}, d)
}

// Replay runs a graph whose kernels each take d. Unless it is looked into, only its whole time is known.
func (j *Job) Replay(graph uint32, lookedInto bool, d time.Duration, symbols ...string) {
	j.launch()
	if !lookedInto {
		j.work(activity.Record{Kind: activity.Replay, Graph: graph}, d*time.Duration(len(symbols)))
		return
	}
	for _, symbol := range symbols {
		j.work(activity.Record{Kind: activity.Kernel, Graph: graph, Name: j.name(symbol)}, d)
	}
}

// Stall launches a kernel that is still in flight when the shim gives up on it.
func (j *Job) Stall(symbol string, patience time.Duration) {
	j.launch()
	stuck := activity.Record{
		Kind: activity.Kernel, Name: j.name(symbol), Start: j.now, End: j.now + int64(patience),
		Correlation: j.correlation, Flags: activity.Unfinished | activity.Overdue, Value: uint64(patience),
	}
	j.now, j.nextWatermark = stuck.End, stuck.End+watermarkEvery
	j.add(stuck)
}

// Lose drops records for a while.
func (j *Job) Lose(records uint64, d time.Duration) {
	j.add(activity.Record{Kind: activity.Gap, Detail: uint8(activity.RingFull), Value: records, Start: j.now, End: j.now + int64(d)})
	j.Wait(d)
}

// Range puts the launches of body in a range. A number above zero takes the place of '#' in its name.
func (j *Job) Range(name string, number uint64, body func()) {
	j.correlation++
	id, at := j.correlation, j.now-4500
	if number > 0 {
		number++
	}
	j.add(activity.Record{Kind: activity.RangeBegin, Name: j.name(name), Value: number, Start: at, End: at, Lane: 1, Correlation: id})
	body()
	j.add(activity.Record{Kind: activity.RangeEnd, Start: j.now - 5000, End: j.now - 5000, Lane: 1, Correlation: id})
}

// Steps runs training steps. Each has a copy of 1 MB for 1 ms, 10 ms of GEMM, 4 ms of Norm and 3 ms of AllReduce, and
// then the host is busy for 2 ms and the delay.
func (j *Job) Steps(n int, delay time.Duration) {
	for range n {
		j.steps++
		j.Range("step #", j.steps, func() {
			j.Upload(1_000_000, time.Millisecond)
			j.Range("forward", 0, func() {
				j.Kernel(GEMM, 10*time.Millisecond)
				j.Kernel(Norm, 4*time.Millisecond)
			})
			j.Kernel(AllReduce, 3*time.Millisecond)
		})
		j.Wait(2*time.Millisecond + delay)
	}
}

// Next implements activity.Source.
func (j *Job) Next(b *activity.Batch) error {
	switch {
	case len(j.batches) > 0:
		*b, j.batches = j.batches[0], j.batches[1:]
	case j.ended:
		return io.EOF
	default:
		*b, j.ended = j.open, true
		b.Ended = true
	}
	b.Process = j.Process
	return nil
}

// Waiting reports whether Next has a batch that does not end the process.
func (j *Job) Waiting() bool { return len(j.batches) > 0 }
