package torchtrace

import (
	"bytes"
	"math"
	"strconv"

	"github.com/gpuspan/gpuspan/activity"
)

func has(name []byte, words ...string) bool {
	for _, word := range words {
		if bytes.Contains(name, []byte(word)) {
			return true
		}
	}
	return false
}

// isStep recognizes the profiler's own step marks, which older versions file among the operators.
func isStep(name []byte) bool { return bytes.HasPrefix(name, []byte("ProfilerStep#")) }

// callType sorts the functions of CUDA's runtime and driver, and of HIP. Most are of no interest.
func callType(name []byte) (_ activity.CallType, ok bool) {
	switch {
	case has(name, "Launch"):
		return activity.Launch, !has(name, "HostFunc")
	case has(name, "Graph"):
		return 0, false
	case has(name, "Memcpy") && !has(name, "Async"):
		return activity.BlockingCopy, true
	case has(name, "Memcpy", "Memset"):
		return activity.Launch, true
	case has(name, "Synchronize"):
		return activity.Synchronize, true
	case has(name, "Async"): // Allocation from a pool does not stall the GPU.
		return 0, false
	case has(name, "Malloc", "HostAlloc", "MemAlloc", "MemCreate"):
		return activity.Allocate, true
	case has(name, "Free", "MemRelease"):
		return activity.Free, true
	}
	return 0, false
}

// direction reads names such as "Memcpy HtoD (Pageable -> Device)", where A is a CUDA array, and "CopyHostToDevice".
func direction(name []byte) activity.Direction {
	switch {
	case has(name, "HtoD", "HtoA", "HostToDevice"):
		return activity.HostToDevice
	case has(name, "DtoH", "AtoH", "DeviceToHost"):
		return activity.DeviceToHost
	case has(name, "DtoD", "DtoA", "AtoD", "AtoA", "DeviceToDevice"):
		return activity.DeviceToDevice
	case has(name, "PtoP"):
		return activity.PeerToPeer
	case has(name, "HtoH", "HostToHost"):
		return activity.HostToHost
	}
	return activity.UnknownDirection
}

// maskNumbers appends a range's name with '#' for each run of digits that follows no letter or is three or more long,
// so that "step 12" is masked and "fp16" is not. first is the first such number plus one, or zero.
func maskNumbers(out, name []byte) (masked []byte, first uint64) {
	for i := 0; i < len(name); {
		end := i
		for end < len(name) && isDigit(name[end]) {
			end++
		}
		afterLetter := i > 0 && 'a' <= name[i-1]|0x20 && name[i-1]|0x20 <= 'z'
		if end == i || afterLetter && end-i < 3 {
			end = max(end, i+1)
			out = append(out, name[i:end]...)
		} else {
			out = append(out, '#')
			if first == 0 {
				// A number out of range comes back as the largest.
				number, _ := strconv.ParseUint(string(name[i:end]), 10, 64)
				first = min(number, math.MaxUint64-1) + 1
			}
		}
		i = end
	}
	return out, first
}

// maxRangeNames leaves half of the name table to kernels. Further ranges share overflowRange.
const (
	maxRangeNames = activity.MaxNames / 2
	overflowRange = "other"
)

// nameTable is a process's names, without the empty one that it starts with.
type nameTable struct {
	names   []string
	indexes map[string]uint32
	bytes   int
}

func (t *nameTable) index(name []byte) (uint32, error) {
	index, ok := t.indexes[string(name)]
	if ok || len(name) == 0 {
		return index, nil
	}
	t.bytes += len(name)
	switch {
	case len(name) > maxNameBytes || t.bytes > maxTableBytes:
		return 0, pastLimit("a name is longer than %d MiB, or all are longer than %d MiB", maxNameBytes>>20, maxTableBytes>>20)
	case len(t.names)+1 >= activity.MaxNames:
		return 0, pastLimit("it has more than %d distinct names", activity.MaxNames-1)
	}
	t.names = append(t.names, string(name))
	index = uint32(len(t.names))
	t.indexes[t.names[index-1]] = index
	return index, nil
}

func (t *nameTable) rangeIndex(name []byte) (uint32, error) {
	if _, ok := t.indexes[string(name)]; !ok && len(t.names) >= maxRangeNames {
		name = []byte(overflowRange)
	}
	return t.index(name)
}
