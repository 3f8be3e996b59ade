package input

import (
	"errors"
	"io"

	"github.com/gpuspan/gpuspan/activity"
	"github.com/gpuspan/gpuspan/buckets"
)

// Aggregate reads a source to its end, and returns a snapshot of each process, in order of appearance. configure gives
// each process's configuration, and may be nil.
func Aggregate(source activity.Source, configure func(*activity.Process) buckets.Config) ([]*buckets.Snapshot, error) {
	type process struct {
		*buckets.Aggregator
		place int
	}
	var snapshots []*buckets.Snapshot
	open := map[string]process{}
	for b := new(activity.Batch); ; {
		if err := source.Next(b); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		p, ok := open[b.Process.ID]
		if !ok {
			var config buckets.Config
			if configure != nil {
				config = configure(b.Process)
			}
			p = process{buckets.New(config), len(snapshots)}
			open[b.Process.ID], snapshots = p, append(snapshots, nil)
		}
		p.Add(b)
		if b.Ended {
			snapshots[p.place] = p.Snapshot()
			delete(open, b.Process.ID)
		}
	}
	for _, p := range open {
		snapshots[p.place] = p.Snapshot()
	}
	return snapshots, nil
}
