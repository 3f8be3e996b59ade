package torchtrace

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"

	"github.com/go-faster/jx"
)

// absent stands for a number that an event lacks.
const absent = math.MinInt64

// category is what an event's "cat" and "ph" make of it.
type category uint8

const (
	categoryUnread category = iota
	categoryIgnored
	categoryKernel
	categoryCopy
	categoryMemset
	categoryCall
	categoryAnnotation
	categoryOperator
	categoryMetadata
)

// categoryOf knows the spellings of PyTorch 1.8 and later. AMD's traces use them too.
func categoryOf(cat []byte) category {
	switch string(cat) {
	case "kernel", "Kernel":
		return categoryKernel
	case "gpu_memcpy", "Memcpy":
		return categoryCopy
	case "gpu_memset", "Memset":
		return categoryMemset
	case "cuda_runtime", "cuda_driver", "Runtime":
		return categoryCall
	case "user_annotation":
		return categoryAnnotation
	case "cpu_op", "Operator":
		return categoryOperator
	}
	return categoryIgnored
}

// event is the part of a trace event that we use. Its slices are reused.
type event struct {
	category category
	name     []byte
	// start and duration are nanoseconds.
	start, duration, pid, tid int64
	// The rest come from "args".
	label                                     []byte
	device, stream, correlation, graph, bytes int64
}

// header is the fields beside the events.
type header struct {
	baseTime    int64
	host        string
	distributed struct {
		Rank      *int `json:"rank"`
		WorldSize int  `json:"world_size"`
	}
	devices []struct {
		ID   int    `json:"id"`
		Name string `json:"name"`
	}
}

// meteredReader fails once a single value has taken more than maxValueBytes.
type meteredReader struct {
	in               io.Reader
	read, valueStart int64
	// err is the first error, which the decoder does not always pass on.
	err error
}

func (m *meteredReader) startValue() { m.valueStart = m.read }

func (m *meteredReader) Read(p []byte) (n int, err error) {
	if m.err == nil && m.read-m.valueStart > maxValueBytes {
		m.err = pastLimit("an event or a field is larger than %d MiB", maxValueBytes>>20)
	}
	// The decoder takes an empty read for data, and drops the data that comes with an error.
	for n == 0 && m.err == nil {
		n, m.err = m.in.Read(p)
	}
	if n == 0 {
		return 0, m.err
	}
	m.read += int64(n)
	return n, nil
}

type parser struct {
	in      meteredReader
	out     *builder
	event   event
	scratch []byte
	// events counts those begun. It is negative until their list begins.
	events int
}

func parse(in io.Reader, out *builder) error {
	p := &parser{in: meteredReader{in: in}, out: out, events: -1}
	d := jx.Decode(&p.in, 256<<10)
	var err error
	if d.Next() == jx.Array {
		err = p.eventList(d)
	} else {
		err = d.ObjBytes(p.topField)
	}
	if err == nil {
		// Reading to the end also makes a decompressor check its sum.
		p.in.startValue()
		if !errors.Is(d.Skip(), io.EOF) {
			err = errors.New("more text follows the first JSON value")
		}
	}
	if err != nil {
		return p.explain(err)
	}
	if p.events < 0 {
		return ErrNotATrace
	}
	return nil
}

// explain replaces the decoder's chain of errors with its cause.
func (p *parser) explain(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	_, isLimit := errors.AsType[limitError](err)
	switch {
	case isLimit:
		return err
	case strings.HasPrefix(err.Error(), "depth:"):
		return pastLimit("it is nested deeper than 10,000 levels")
	case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, io.EOF), errors.Is(p.in.err, io.ErrUnexpectedEOF):
		return fmt.Errorf("the trace is cut off after %d bytes of JSON: was it written and copied to its end?", p.in.read)
	case p.in.err != nil && !errors.Is(p.in.err, io.EOF):
		return fmt.Errorf("the trace is damaged or unreadable: %w", p.in.err)
	case p.events > 0:
		return fmt.Errorf("the trace is malformed at or after event %d: %w", p.events, err)
	}
	return fmt.Errorf("the file is malformed JSON, or not a PyTorch profiler trace: %w", err)
}

func (p *parser) topField(d *jx.Decoder, key []byte) error {
	p.in.startValue()
	h := &p.out.header
	switch string(key) {
	case "traceEvents":
		return p.eventList(d)
	case "baseTimeNanoseconds":
		return p.number(d, 0, &h.baseTime)
	case "host_name":
		return unmarshal(d, key, &h.host)
	case "distributedInfo":
		return unmarshal(d, key, &h.distributed)
	case "deviceProperties", "computeProperties":
		return unmarshal(d, key, &h.devices)
	}
	return d.Skip()
}

func unmarshal(d *jx.Decoder, key []byte, v any) error {
	raw, err := d.Raw()
	if err == nil && json.Unmarshal(raw, v) != nil {
		return fmt.Errorf("%q is not as PyTorch writes it", key)
	}
	return err
}

func (p *parser) eventList(d *jx.Decoder) error {
	p.events = max(p.events, 0)
	return d.Arr(func(d *jx.Decoder) error {
		p.in.startValue()
		p.events++
		if d.Next() != jx.Object {
			return d.Skip()
		}
		e := &p.event
		*e = event{name: e.name[:0], label: e.label[:0], start: absent, duration: absent, device: absent, stream: absent}
		if err := d.ObjBytes(p.eventField); err != nil {
			return err
		}
		return p.out.add(e)
	})
}

// eventField takes fields in any order, and skips what it can once it knows the category.
func (p *parser) eventField(d *jx.Decoder, key []byte) error {
	e := &p.event
	if e.category == categoryIgnored {
		return d.Skip()
	}
	switch string(key) {
	case "ph":
		err := text(d, &p.scratch)
		if phase := string(p.scratch); phase == "M" {
			e.category = categoryMetadata
		} else if phase != "X" {
			e.category = categoryIgnored
		}
		return err
	case "cat":
		err := text(d, &p.scratch)
		if e.category == categoryUnread {
			e.category = categoryOf(p.scratch)
		}
		return err
	case "name":
		err := text(d, &e.name)
		if e.category == categoryOperator && !isStep(e.name) {
			e.category = categoryIgnored
		}
		return err
	case "ts":
		return p.number(d, 3, &e.start)
	case "dur":
		return p.number(d, 3, &e.duration)
	case "pid":
		return p.number(d, 0, &e.pid)
	case "tid":
		return p.number(d, 0, &e.tid)
	case "args":
		if d.Next() == jx.Object {
			return d.ObjBytes(p.argument)
		}
	}
	return d.Skip()
}

func (p *parser) argument(d *jx.Decoder, key []byte) error {
	e := &p.event
	switch string(key) {
	case "device":
		return p.number(d, 0, &e.device)
	case "stream":
		return p.number(d, 0, &e.stream)
	case "correlation":
		return p.number(d, 0, &e.correlation)
	case "graph id":
		return p.number(d, 0, &e.graph)
	case "bytes", "size":
		return p.number(d, 0, &e.bytes)
	case "name":
		return text(d, &e.label)
	}
	return d.Skip()
}

// text reads a string. Any other value is the empty string.
func text(d *jx.Decoder, to *[]byte) (err error) {
	if *to = (*to)[:0]; d.Next() != jx.String {
		return d.Skip()
	}
	*to, err = d.StrAppend(*to)
	return err
}

// number reads a number, quoted or not, times ten to the shift. Any other value leaves the target as it is: ids are
// often words. A number out of range is absent.
func (p *parser) number(d *jx.Decoder, shift int, to *int64) (err error) {
	if d.Next() != jx.Number {
		err = text(d, &p.scratch)
		if v := parseDecimal(p.scratch, shift); v != absent {
			*to = v
		}
		return err
	}
	digits, err := d.Raw()
	*to = parseDecimal(digits, shift)
	return err
}
