package buckets

import (
	"encoding/binary"
	"math/bits"
	"sort"
	"time"
)

// markEvery is how exactly a journal keeps the evidence in a Tally. It keeps the Times exactly.
const markEvery = int64(10 * time.Millisecond)

// journal remembers the tally at the start of each operation in about five bytes, so that steps found in hindsight can
// be split into states. It stores a whole tally now and then, and in between only the times that changed.
type journal struct {
	marks []mark
	// changes has, for each operation, a mask of the parts that grew since the one before, and by how much.
	changes []byte
	length  int
	latest  parts
}

type mark struct {
	position, offset int
	moment           int64
	tally            Tally
}

// parts is a Times without its sums. Those that change most often come first, for a mask of one byte.
type parts [int(NumCauses) + int(Idle) + 1 + len(Times{}.Unobserved)]int64

const (
	busyParts       = int(NumCauses)
	overlappedPart  = busyParts + int(Idle)
	unobservedParts = overlappedPart + 1
)

func partsOf(t *Times) (p parts) {
	copy(p[:], t.Idle[:])
	copy(p[busyParts:], t.State[:Idle])
	p[overlappedPart] = t.Overlapped
	copy(p[unobservedParts:], t.Unobserved[:])
	return p
}

func (p *parts) times() (t Times) {
	copy(t.Idle[:], p[:])
	copy(t.State[:Idle], p[busyParts:])
	t.Overlapped = p[overlappedPart]
	copy(t.Unobserved[:], p[unobservedParts:])
	for _, ns := range t.Idle {
		t.State[Idle] += ns
	}
	for _, ns := range t.Unobserved {
		t.State[Unobserved] += ns
	}
	return t
}

// add notes an operation that starts at this moment, which is where the tally ends.
func (j *journal) add(moment int64, tally *Tally) {
	now := partsOf(&tally.Times)
	if j.length == 0 || moment-j.marks[len(j.marks)-1].moment >= markEvery {
		j.marks = append(j.marks, mark{j.length, len(j.changes), moment, *tally})
	} else {
		var mask uint64
		for i := range now {
			if now[i] != j.latest[i] {
				mask |= 1 << i
			}
		}
		for j.changes = binary.AppendUvarint(j.changes, mask); mask != 0; mask &= mask - 1 {
			i := bits.TrailingZeros64(mask)
			j.changes = binary.AppendUvarint(j.changes, uint64(now[i]-j.latest[i]))
		}
	}
	j.latest = now
	j.length++
}

// at returns the start of an operation, and the tally then.
func (j *journal) at(position int32) (int64, *Tally) {
	m := &j.marks[sort.Search(len(j.marks), func(i int) bool { return j.marks[i].position > int(position) })-1]
	sum, rest := partsOf(&m.tally.Times), j.changes[m.offset:]
	next := func() uint64 {
		value, size := binary.Uvarint(rest)
		rest = rest[size:]
		return value
	}
	for range int(position) - m.position {
		for mask := next(); mask != 0; mask &= mask - 1 {
			sum[bits.TrailingZeros64(mask)] += int64(next())
		}
	}
	tally := m.tally
	tally.Times = sum.times()
	return m.moment + tally.Times.Wall() - m.tally.Times.Wall(), &tally
}

func (j *journal) startOf(position int32) int64 {
	moment, _ := j.at(position)
	return moment
}

// busyQuarter returns about the position at which a quarter of the GPU's work in the journal had been done.
func (j *journal) busyQuarter() int {
	quarter := (3*j.marks[0].tally.Times.Busy() + j.marks[len(j.marks)-1].tally.Times.Busy()) / 4
	return j.marks[sort.Search(len(j.marks), func(i int) bool { return j.marks[i].tally.Times.Busy() >= quarter })].position
}
