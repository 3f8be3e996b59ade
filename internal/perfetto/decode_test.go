package perfetto

import (
	"cmp"
	"fmt"
	"slices"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
)

// fields is a decoded message.
type fields map[protowire.Number][]value

type value struct {
	number uint64
	bytes  []byte
}

func (f fields) last(n protowire.Number) value {
	if len(f[n]) == 0 {
		return value{}
	}
	return f[n][len(f[n])-1]
}

func parse(t *testing.T, b []byte) fields {
	t.Helper()
	f := fields{}
	for len(b) > 0 {
		number, kind, n := protowire.ConsumeTag(b)
		if n < 0 {
			t.Fatal(protowire.ParseError(n))
		}
		b = b[n:]
		var v value
		switch kind {
		case protowire.VarintType:
			v.number, n = protowire.ConsumeVarint(b)
		case protowire.Fixed64Type:
			v.number, n = protowire.ConsumeFixed64(b)
		default:
			v.bytes, n = protowire.ConsumeBytes(b)
		}
		if n < 0 {
			t.Fatal(protowire.ParseError(n))
		}
		b, f[number] = b[n:], append(f[number], v)
	}
	return f
}

// shown is a slice as Perfetto shows it.
type shown struct {
	// Track is the path from the process down.
	Track, Name, Category string
	Start, End            int64
	Args                  map[string]any
	// From is the name of the slice from which an arrow leads here.
	From string
}

type opened struct {
	slices []*shown
	tracks map[uint64]string
}

// open reads a trace by Perfetto's rules: events are sorted by time and then by their place in the file, an end closes
// the innermost open slice of its track, and a terminating flow that is not active is ignored.
func open(t *testing.T, trace []byte) opened {
	t.Helper()
	type event struct {
		at int64
		fields
	}
	var events []event
	result := opened{tracks: map[uint64]string{}}
	interned := map[[2]uint64]string{}
	for i, raw := range parse(t, trace)[tracePacket] {
		packet := parse(t, raw.bytes)
		if cleared := packet.last(packetSequenceFlags).number == stateCleared; cleared != (i == 0) || packet.last(packetSequenceID).number != 1 {
			t.Fatalf("packet %d breaks the sequence: %v", i, packet)
		}
		for table, entries := range parse(t, packet.last(packetInternedData).bytes) {
			for _, raw := range entries {
				entry := parse(t, raw.bytes)
				interned[[2]uint64{uint64(table), entry.last(internedIID).number}] = string(entry.last(internedText).bytes)
			}
		}
		if d := parse(t, packet.last(packetTrackDescriptor).bytes); len(d) > 0 {
			path := result.tracks[d.last(descriptorParentUUID).number] + "/" + string(d.last(descriptorName).bytes)
			if p := parse(t, d.last(descriptorProcess).bytes); len(p) > 0 {
				path = fmt.Sprintf("%d %s", p.last(processPID).number, p.last(processName).bytes)
			}
			result.tracks[d.last(descriptorUUID).number] = path
		}
		if e := parse(t, packet.last(packetTrackEvent).bytes); len(e) > 0 {
			events = append(events, event{int64(packet.last(packetTimestamp).number), e})
		}
	}
	slices.SortStableFunc(events, func(a, b event) int { return cmp.Compare(a.at, b.at) })

	stacks, flows := map[uint64][]*shown{}, map[uint64]string{}
	for _, e := range events {
		track := e.last(eventTrackUUID).number
		if stack := stacks[track]; e.last(eventType).number == sliceEnd {
			stack[len(stack)-1].End, stacks[track] = e.at, stack[:len(stack)-1]
			continue
		}
		s := &shown{
			Track: result.tracks[track], Start: e.at, End: -1, Args: map[string]any{},
			Name:     interned[[2]uint64{internedEventNames, e.last(eventNameIID).number}] + string(e.last(eventName).bytes),
			Category: interned[[2]uint64{internedCategories, e.last(eventCategoryIID).number}],
			From:     flows[e.last(eventTerminatedFlowID).number],
		}
		delete(flows, e.last(eventTerminatedFlowID).number)
		for _, id := range e.fields[eventFlowID] {
			flows[id.number] = s.Name
		}
		for _, raw := range e.fields[eventAnnotation] {
			a := parse(t, raw.bytes)
			name := interned[[2]uint64{internedAnnotationNames, a.last(annotationNameIID).number}]
			s.Args[name] = a.last(annotationUint).number
			if text, ok := interned[[2]uint64{internedAnnotationValues, a.last(annotationStringIID).number}]; ok {
				s.Args[name] = text
			}
		}
		result.slices, stacks[track] = append(result.slices, s), append(stacks[track], s)
	}
	return result
}
