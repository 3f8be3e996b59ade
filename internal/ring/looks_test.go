package ring

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/gpuspan/gpuspan/activity"
)

func TestALookThatWasOverwrittenBecomesAWholeReplay(t *testing.T) {
	part := func(graph, correlation uint32, start, end int64) activity.Record {
		return activity.Record{Kind: activity.Kernel, Graph: graph, Correlation: correlation, Start: start, End: end}
	}
	whole := func(graph, correlation uint32, start, end int64) activity.Record {
		return activity.Record{Kind: activity.Replay, Graph: graph, Correlation: correlation, Start: start, End: end}
	}
	watermark := func(complete int64) activity.Record {
		return activity.Record{Kind: activity.Watermark, Start: complete, End: 9999}
	}
	in := []activity.Record{
		part(1, 10, 100, 110), part(1, 10, 110, 190),
		// As a real GPU gives it: the first start is its own, and one kernel was read while being written.
		part(1, 11, 200, 910), part(1, 11, 910, 890),
		part(2, 12, 250, 260),
		watermark(280),
		whole(1, 13, 300, 390), whole(1, 14, 400, 490),
		part(1, 15, 500, 590), whole(1, 16, 600, 690),
		watermark(1000),
	}
	want := []activity.Record{
		in[0], in[1], in[4], watermark(200),
		whole(1, 11, 200, 290), in[6], in[7], in[8], in[9], watermark(1000),
	}
	var filter looksUnderTest
	for _, r := range in {
		filter.out = filter.filter(filter.out, &r)
	}
	if diff := cmp.Diff(want, filter.out); diff != "" || filter.records != 0 {
		t.Errorf("%d records are held, and (-want +got):\n%s", filter.records, diff)
	}
}

type looksUnderTest struct {
	lookFilter
	out []activity.Record
}

func TestLooksAreHeldWithinBounds(t *testing.T) {
	var filter looksUnderTest
	const count = 4 * maxHeldRecords
	for i := range uint32(count) {
		graph := 1 + i%1000*(i/(count/2))
		filter.out = filter.filter(filter.out, &activity.Record{Kind: activity.Kernel, Graph: graph, Start: 1, End: 2})
		if filter.records > maxHeldRecords || len(filter.held) > maxHeldGraphs || filter.records+len(filter.out) != int(i)+1 {
			t.Fatalf("after %d records, %d of %d graphs are held", i+1, filter.records, len(filter.held))
		}
	}
}
