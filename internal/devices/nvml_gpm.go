package devices

import (
	"math"
	"time"
)

// gpmValues is what GPM can be asked for: percentages of activity, and then traffic in MiB a second.
var gpmValues = [...]struct {
	id     uint32
	labels []string
}{
	{gpmSM, []string{"sm"}},
	{gpmTensor, []string{"tensor"}},
	{gpmMemory, []string{"memory"}},
	{gpmPCIeSent, []string{"pcie", directions[0]}},
	{gpmPCIeGot, []string{"pcie", directions[1]}},
	{gpmLinkSent, []string{"nvlink", directions[0]}},
	{gpmLinkGot, []string{"nvlink", directions[1]}},
}

// How many of gpmValues to ask for.
const (
	gpmActivity   = 3
	gpmWithPCIe   = 5
	gpmWithNVLink = 7
)

// sampler reads GPM, the performance monitor of Hopper and later GPUs, which gives the means between two samples.
type sampler struct {
	previous, next handle
	// taken is when previous was, and zero until then.
	taken time.Time
	// bytes sums each rate of gpmValues over time.
	bytes [len(gpmValues)]float64
}

// read takes a sample, and adds the first count of gpmValues to the reading. It tells whether it got a sample.
// If not, the next reading covers this one's time too, so no traffic is missed.
func (s *sampler) read(n *nvml, r *Reading, count int, take func(into handle) result) bool {
	if s.next == 0 && n.NewSample(&s.next) != success || take(s.next) != success {
		return false
	}
	request := &gpmRequest{version: gpmRequestVersion, numMetrics: uint32(count), sample1: s.previous, sample2: s.next}
	for i, v := range gpmValues[:count] {
		request.metrics[i].metricID = v.id
	}
	since := s.taken
	s.previous, s.next, s.taken = s.next, s.previous, time.Now()
	if since.IsZero() || n.GPMMetrics(request) != success {
		return true
	}
	for i, m := range request.metrics[:count] {
		if m.nvmlReturn != success || m.value < 0 || math.IsNaN(m.value) || math.IsInf(m.value, 0) {
			continue
		}
		if i < gpmActivity {
			r.add(activity, min(m.value/100, 1), gpmValues[i].labels...)
		} else {
			s.bytes[i] += m.value * (1 << 20) * s.taken.Sub(since).Seconds()
			r.add(traffic, math.Floor(s.bytes[i]), gpmValues[i].labels...)
		}
	}
	return true
}

func (s *sampler) release(n *nvml) {
	for _, sample := range []handle{s.previous, s.next} {
		if sample != 0 {
			n.FreeSample(sample)
		}
	}
}
