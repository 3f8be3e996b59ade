package exporter

import (
	"cmp"
	"slices"
)

const (
	// decay is the weight that a thing's past keeps at each export.
	decay = 0.5
	// lead is how much heavier a thing must be than a member to take its place.
	lead = 1.5
)

// labels are the values of a metric's own labels. An empty one is left out.
type labels [3]string

// amounts are counters that go together. The weight is ns.
type amounts struct{ count, ns, hostNs int64 }

// thing is a kernel, class, graph or range, with its totals since the process began.
type thing struct {
	id string
	// own labels its series, and rest the series that it adds to when it has none. The zero rest is nowhere.
	own, rest labels
	amounts
}

// heaviest gives series of their own to the things that have lately taken the most time. What a thing adds between
// two exports goes to exactly one series, so every series only grows and together they hold everything.
type heaviest struct {
	slots   int
	things  map[string]*tracked
	members []*tracked
	totals  map[labels]*amounts
	// live is the series to export now.
	live  []labels
	rests []labels
}

type tracked struct {
	thing
	added  amounts
	weight float64
	member bool
}

func newHeaviest(slots int) *heaviest {
	return &heaviest{slots: slots, things: map[string]*tracked{}, totals: map[labels]*amounts{}}
}

// update takes the totals at an export. It asks mayReplace before it ends one series for another.
func (h *heaviest) update(things []thing, mayReplace func() bool) {
	grown := make([]*tracked, 0, len(things))
	for _, now := range things {
		t := h.things[now.id]
		if t == nil {
			t = &tracked{}
			h.things[now.id] = t
		}
		t.added = amounts{max(0, now.count-t.count), max(0, now.ns-t.ns), max(0, now.hostNs-t.hostNs)}
		t.thing, t.weight = now, t.weight*decay+float64(t.added.ns)
		if t.added != (amounts{}) {
			grown = append(grown, t)
		}
	}
	slices.SortStableFunc(grown, func(a, b *tracked) int { return byWeight(b, a) })
	for _, t := range grown {
		if !t.member && !h.admit(t, mayReplace) {
			break
		}
	}
	for _, t := range grown {
		if t.member {
			h.add(t.own, t.added)
		} else if t.rest != (labels{}) {
			if !slices.Contains(h.rests, t.rest) {
				h.rests = append(h.rests, t.rest)
			}
			h.add(t.rest, t.added)
		}
	}
	h.live = append(h.live[:0], h.rests...)
	for _, t := range h.members {
		if h.totals[t.own] != nil && !slices.Contains(h.live, t.own) {
			h.live = append(h.live, t.own)
		}
	}
}

func byWeight(a, b *tracked) int { return cmp.Compare(a.weight, b.weight) }

func (h *heaviest) admit(t *tracked, mayReplace func() bool) bool {
	if len(h.members) < h.slots {
		h.members, t.member = append(h.members, t), true
		return true
	}
	lightest := slices.MinFunc(h.members, byWeight)
	if t.weight <= lead*lightest.weight || !mayReplace() {
		return false
	}
	h.members[slices.Index(h.members, lightest)] = t
	t.member, lightest.member = true, false
	return true
}

func (h *heaviest) add(series labels, a amounts) {
	total := h.totals[series]
	if total == nil {
		total = &amounts{}
		h.totals[series] = total
	}
	*total = amounts{total.count + a.count, total.ns + a.ns, total.hostNs + a.hostNs}
}
