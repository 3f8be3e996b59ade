package history

import (
	"slices"

	"github.com/gpuspan/gpuspan/activity"
)

// A search for a graph's look ends when it has seen enough to have met a whole one, or has cost too much.
const (
	enoughLooks = 3
	lookBlocks  = 64
)

// Look returns the kernels of a recent replay of a graph that was traced kernel by kernel, or nil. With it, a window
// that has only whole replays can name the graph and estimate its kernels.
func (l *Log) Look(device uint16, graph uint32) []activity.Record {
	l.store.mu.Lock()
	defer l.store.mu.Unlock()
	looks := map[uint32][]activity.Record{}
	var records, largest []activity.Record
	searched := 0
	for _, b := range slices.Backward(l.blocks) {
		if !b.hasLook {
			continue
		}
		records = Unpack(records[:0], b.packed)
		for _, r := range slices.Backward(records) {
			if r.Kind == activity.Kernel && r.Graph == graph && r.Device == device && r.Flags&activity.Unfinished == 0 {
				looks[r.Correlation] = append(looks[r.Correlation], r)
				// The newest look may be under way, and the oldest cut off.
				if look := looks[r.Correlation]; len(look) > len(largest) {
					largest = look
				}
			}
		}
		if searched++; len(looks) >= enoughLooks || searched == lookBlocks {
			break
		}
	}
	return largest
}
