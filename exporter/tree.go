package exporter

import (
	"context"
	"crypto/rand"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
)

// tree is a root span and all below it.
type tree struct {
	traceID []byte
	spans   []*tracepb.Span
}

// span adds attributes to a span of a tree. Those that count something leave out zeros.
type span struct {
	*tracepb.Span
	tree *tree
}

func randomID(size int) []byte {
	id := make([]byte, size)
	_, _ = rand.Read(id) // It never fails.
	return id
}

// parseTraceParent gives an invalid context for a malformed value, which the standard says to ignore.
func parseTraceParent(value string) trace.SpanContext {
	carrier := propagation.MapCarrier{"traceparent": value}
	return trace.SpanContextFromContext(propagation.TraceContext{}.Extract(context.Background(), carrier))
}

// newRoot starts a tree. Given a valid context, the tree goes under it or else links to it.
func newRoot(name string, start, end int64, related trace.SpanContext, under bool) span {
	traceID, spanID := related.TraceID(), related.SpanID()
	if related.IsValid() && under {
		return (&tree{traceID: traceID[:]}).add(spanID[:], name, start, end)
	}
	root := (&tree{traceID: randomID(len(traceID))}).add(nil, name, start, end)
	if related.IsValid() {
		root.Links = []*tracepb.Span_Link{{TraceId: traceID[:], SpanId: spanID[:]}}
	}
	return root
}

func (t *tree) add(parent []byte, name string, start, end int64) span {
	s := &tracepb.Span{
		TraceId: t.traceID, SpanId: randomID(len(trace.SpanID{})), ParentSpanId: parent,
		Name: shorten(name, maxLabel), Kind: tracepb.Span_SPAN_KIND_INTERNAL,
		StartTimeUnixNano: uint64(start), EndTimeUnixNano: uint64(max(start, end)),
	}
	t.spans = append(t.spans, s)
	return span{s, t}
}

func (s span) child(name string, start, end int64) span {
	return s.tree.add(s.SpanId, name, start, end)
}

// context identifies the span to later ones.
func (s span) context() trace.SpanContext {
	return trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID(s.TraceId), SpanID: trace.SpanID(s.SpanId)})
}

func (s span) set(key string, value attribute.Value) {
	s.Attributes = append(s.Attributes, keyValue("gpuspan."+key, value))
}

func (s span) text(key, value string) {
	if value != "" {
		s.set(key, attribute.StringValue(shorten(value, maxAttribute)))
	}
}

func (s span) flag(key string, value bool) { s.set(key, attribute.BoolValue(value)) }

func (s span) count(key string, n uint64) { s.number(key, int64(n)) }

func (s span) number(key string, n int64) {
	if n != 0 {
		s.set(key, attribute.Int64Value(n))
	}
}

func (s span) exemplar(key seriesKey, value int64) exemplar {
	return exemplar{seriesKey: key, time: int64(s.EndTimeUnixNano), value: value, traceID: s.TraceId, spanID: s.SpanId}
}

func keyValue(key string, value attribute.Value) *commonpb.KeyValue {
	var v commonpb.AnyValue
	switch value.Type() {
	case attribute.INT64:
		v.Value = &commonpb.AnyValue_IntValue{IntValue: value.AsInt64()}
	case attribute.BOOL:
		v.Value = &commonpb.AnyValue_BoolValue{BoolValue: value.AsBool()}
	default:
		v.Value = &commonpb.AnyValue_StringValue{StringValue: value.AsString()}
	}
	return &commonpb.KeyValue{Key: key, Value: &v}
}
