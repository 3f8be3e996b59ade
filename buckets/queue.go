package buckets

import (
	"cmp"
	"slices"

	"github.com/gpuspan/gpuspan/activity"
)

// queue holds the records that wait to be sealed. Most come in order, so it sorts only what needs it.
type queue struct {
	records []activity.Record
	// head is the first record not yet taken, and ordered is how many are known to be in order.
	head, ordered int
}

func (q *queue) push(r *activity.Record) {
	if n := len(q.records); q.ordered == n && (n == 0 || q.records[n-1].Start <= r.Start) {
		q.ordered++
	}
	q.records = append(q.records, *r)
}

// sort orders the records by start, and equal starts by arrival.
func (q *queue) sort() {
	// Insertion is fastest while records are only a few places off, as those of concurrent streams are.
	records := q.records[q.head:]
	budget := 16 * len(records)
	for i := max(1, q.ordered-q.head); i < len(records); i++ {
		r, j := records[i], i
		for ; j > 0 && records[j-1].Start > r.Start; j-- {
			records[j] = records[j-1]
		}
		records[j] = r
		if budget -= i - j; budget < 0 {
			slices.SortStableFunc(records, func(x, y activity.Record) int { return cmp.Compare(x.Start, y.Start) })
			break
		}
	}
	q.ordered = len(q.records)
}

// take returns the next record of a sorted queue if it started before until, or else nil.
func (q *queue) take(until int64) *activity.Record {
	if q.head == len(q.records) || q.records[q.head].Start >= until {
		return nil
	}
	q.head++
	return &q.records[q.head-1]
}

func (q *queue) waiting() []activity.Record { return q.records[q.head:] }

// compact reclaims the room of taken records, once that is worth the copy.
func (q *queue) compact() {
	if q.head < len(q.records)-q.head {
		return
	}
	q.records = q.records[:copy(q.records, q.waiting())]
	q.ordered -= q.head
	q.head = 0
}

func (q *queue) latestEnd() (end int64) {
	for _, r := range q.waiting() {
		end = max(end, r.End)
	}
	return end
}
