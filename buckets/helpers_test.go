package buckets_test

import (
	"slices"
	"time"

	"github.com/gpuspan/gpuspan/activity"
	"github.com/gpuspan/gpuspan/buckets"
)

const (
	us    = int64(time.Microsecond)
	ms    = int64(time.Millisecond)
	sec   = int64(time.Second)
	epoch = 1_800_000_000 * sec

	gemm      = "nvjet_tst_128x256_64x4_2x1_v_bz_coopA_NNT"
	add       = "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float>>(int)"
	sum       = "void at::native::reduce_kernel<512, 1>(int)"
	embedding = "void at::native::indexSelectLargeIndex<float>(int)"
	adam      = "void at::native::multi_tensor_apply_kernel<at::native::FusedAdamMathFunctor<float>>(int)"
	allReduce = "ncclDevKernel_AllReduce_Sum_f32_RING_LL"

	// launchCost, startLatency and kernelGap are about those of a real GPU.
	launchCost   = 4 * us
	startLatency = 5 * us
	kernelGap    = 1 * us
)

// job plays a program with one stream: the host runs ahead, and the GPU takes work in order.
type job struct {
	names       []string
	records     []activity.Record
	host, gpu   int64
	thread      uint32
	correlation uint32
	ranges      []uint32
}

// Correlation ids start near their end, so that every test sees them wrap.
func newJob() *job { return &job{host: epoch, gpu: epoch, thread: 1, correlation: 1<<32 - 100} }

func (j *job) name(text string) uint32 {
	if !slices.Contains(j.names, text) {
		j.names = append(j.names, text)
	}
	return uint32(slices.Index(j.names, text) + 1)
}

func (j *job) call(call activity.CallType, end int64) {
	j.correlation += 7
	j.records = append(j.records, activity.Record{
		Kind: activity.Call, Detail: uint8(call), Start: j.host, End: end, Lane: j.thread, Correlation: j.correlation,
	})
	j.host = end
}

// run puts work on the GPU under the latest launch.
func (j *job) run(r activity.Record, ns int64) {
	r.Start, r.Correlation = max(j.gpu+kernelGap, j.host+startLatency), j.correlation
	r.End = r.Start + ns
	j.gpu = r.End
	j.records = append(j.records, r)
}

func (j *job) launch(r activity.Record, ns int64) {
	j.call(activity.Launch, j.host+launchCost)
	j.run(r, ns)
}

func (j *job) kernel(symbol string, ns int64) {
	j.launch(activity.Record{Kind: activity.Kernel, Name: j.name(symbol)}, ns)
}

func (j *job) upload(ns int64) {
	j.launch(activity.Record{Kind: activity.Copy, Detail: uint8(activity.HostToDevice), Value: 1 << 20}, ns)
}

func (j *job) sync() { j.call(activity.Synchronize, max(j.host, j.gpu)+2*us) }

func (j *job) push(name string, number uint64) {
	j.ranges = append(j.ranges, uint32(len(j.records)))
	j.mark(activity.Record{Kind: activity.RangeBegin, Name: j.name(name), Value: number})
}

func (j *job) pop() {
	j.mark(activity.Record{Kind: activity.RangeEnd})
	j.ranges = j.ranges[:len(j.ranges)-1]
}

func (j *job) mark(r activity.Record) {
	r.Start, r.End, r.Lane, r.Correlation = j.host, j.host, j.thread, j.ranges[len(j.ranges)-1]
	j.records = append(j.records, r)
	j.host += us
}

// watermark is what a shim would send now, with the GPU drained.
func (j *job) watermark() {
	j.records = append(j.records, activity.Record{Kind: activity.Watermark, Start: j.host, End: j.host})
}

func (j *job) batch(ended bool) *activity.Batch {
	return &activity.Batch{Process: &activity.Process{}, Names: j.names, Records: j.records, Ended: ended}
}

func (j *job) snapshot(config buckets.Config, ended bool) *buckets.Snapshot {
	a := buckets.New(config)
	a.Add(j.batch(ended))
	return a.Snapshot()
}

func (j *job) device() *buckets.Device { return &j.snapshot(buckets.Config{}, true).Devices[0] }

// forward is a model of four like layers.
func (j *job) forward() {
	j.kernel(embedding, 20*us)
	for range 4 {
		j.kernel(gemm, 400*us)
		j.kernel(add, 50*us)
	}
}

func (j *job) train(microBatches int) {
	for range microBatches {
		j.forward()
	}
	for range 3 {
		j.kernel(adam, 30*us)
	}
	j.sync()
	j.watermark()
}

func kernelNamed(d *buckets.Device, symbol string) buckets.Kernel {
	for _, k := range d.Kernels {
		if k.Symbol == symbol {
			return k
		}
	}
	return buckets.Kernel{}
}
