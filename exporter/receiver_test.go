package exporter_test

import (
	"compress/gzip"
	"context"
	"crypto/tls"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	metricservice "go.opentelemetry.io/proto/otlp/collector/metrics/v1"
	traceservice "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	metricspb "go.opentelemetry.io/proto/otlp/metrics/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/stats"
	"google.golang.org/protobuf/proto"

	"github.com/google/go-cmp/cmp"

	"github.com/gpuspan/gpuspan/activity"
	"github.com/gpuspan/gpuspan/agent"
)

// TestMain keeps the developer's own endpoints out of the tests.
func TestMain(m *testing.M) {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "OTEL_") {
			_ = os.Unsetenv(name)
		}
	}
	m.Run()
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// receiver keeps what it is sent.
type receiver struct {
	mu      sync.Mutex
	metrics []*metricspb.ResourceMetrics
	traces  []*tracepb.ResourceSpans
	// bytes counts bodies as they were on the wire. tokens and encodings are the values seen of two headers.
	bytes             int
	tokens, encodings map[string]bool
}

func newReceiver() *receiver {
	return &receiver{tokens: map[string]bool{}, encodings: map[string]bool{}}
}

func (r *receiver) take(request proto.Message, token string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.tokens[token] = true
	switch request := request.(type) {
	case *metricservice.ExportMetricsServiceRequest:
		r.metrics = append(r.metrics, request.ResourceMetrics...)
	case *traceservice.ExportTraceServiceRequest:
		r.traces = append(r.traces, request.ResourceSpans...)
	}
}

func (r *receiver) note(encoding string, bytes int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.encodings[encoding] = true
	r.bytes += bytes
}

func (r *receiver) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	wire, err := io.ReadAll(request.Body)
	body, encoding := wire, request.Header.Get("Content-Encoding")
	if err == nil && encoding == "gzip" {
		var unzipped io.Reader
		if unzipped, err = gzip.NewReader(strings.NewReader(string(wire))); err == nil {
			body, err = io.ReadAll(unzipped)
		}
	}
	message := map[string]proto.Message{
		"/v1/metrics": &metricservice.ExportMetricsServiceRequest{}, "/v1/traces": &traceservice.ExportTraceServiceRequest{},
	}[request.URL.Path]
	if err != nil || message == nil || proto.Unmarshal(body, message) != nil {
		http.Error(w, "not OTLP", http.StatusBadRequest)
		return
	}
	r.note(encoding, len(wire))
	r.take(message, request.Header.Get("Token"))
}

// serveHTTP returns the receiver's URL. A nil config is no TLS.
func (r *receiver) serveHTTP(t *testing.T, config *tls.Config) string {
	server := httptest.NewUnstartedServer(r)
	t.Cleanup(server.Close)
	if server.TLS = config; config != nil {
		server.StartTLS()
	} else {
		server.Start()
	}
	return server.URL
}

func (r *receiver) serveGRPC(t *testing.T, config *tls.Config) string {
	scheme, options := "http://", []grpc.ServerOption{grpc.StatsHandler(grpcWatcher{r})}
	if config != nil {
		scheme, options = "https://", append(options, grpc.Creds(credentials.NewTLS(config)))
	}
	server := grpc.NewServer(options...)
	metricservice.RegisterMetricsServiceServer(server, grpcMetrics{receiver: r})
	traceservice.RegisterTraceServiceServer(server, grpcTraces{receiver: r})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return scheme + listener.Addr().String()
}

type grpcMetrics struct {
	metricservice.UnimplementedMetricsServiceServer
	*receiver
}

func (g grpcMetrics) Export(ctx context.Context, request *metricservice.ExportMetricsServiceRequest,
) (*metricservice.ExportMetricsServiceResponse, error) {
	g.take(request, strings.Join(metadata.ValueFromIncomingContext(ctx, "token"), ""))
	return &metricservice.ExportMetricsServiceResponse{}, nil
}

type grpcTraces struct {
	traceservice.UnimplementedTraceServiceServer
	*receiver
}

func (g grpcTraces) Export(ctx context.Context, request *traceservice.ExportTraceServiceRequest,
) (*traceservice.ExportTraceServiceResponse, error) {
	g.take(request, strings.Join(metadata.ValueFromIncomingContext(ctx, "token"), ""))
	return &traceservice.ExportTraceServiceResponse{}, nil
}

type grpcWatcher struct{ *receiver }

func (grpcWatcher) TagRPC(ctx context.Context, _ *stats.RPCTagInfo) context.Context   { return ctx }
func (grpcWatcher) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context { return ctx }
func (grpcWatcher) HandleConn(context.Context, stats.ConnStats)                       {}

func (w grpcWatcher) HandleRPC(_ context.Context, s stats.RPCStats) {
	if header, ok := s.(*stats.InHeader); ok {
		w.note(header.Compression, 0)
	}
}

// consume puts the sources through an agent, with the environment as it is.
func consume(t *testing.T, sources ...activity.Source) agent.Result {
	t.Helper()
	a, err := agent.New(agent.Config{Control: agent.NoControl})
	must(t, err)
	for _, source := range sources {
		_ = a.Consume(source) // The result has the error too.
	}
	result, err := a.Shutdown(t.Context())
	must(t, err)
	return result
}

// export returns what the sources send.
func export(t *testing.T, sources ...activity.Source) *receiver {
	t.Helper()
	r := newReceiver()
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", r.serveHTTP(t, nil))
	must(t, consume(t, sources...).ExportError)
	return r
}

func attributes(list []*commonpb.KeyValue) map[string]any {
	all := map[string]any{}
	for _, a := range list {
		switch v := a.Value.Value.(type) {
		case *commonpb.AnyValue_IntValue:
			all[a.Key] = v.IntValue
		case *commonpb.AnyValue_BoolValue:
			all[a.Key] = v.BoolValue
		default:
			all[a.Key] = a.Value.GetStringValue()
		}
	}
	return all
}

// point is a sample of a series. A histogram's value is its count.
type point struct {
	time      int64
	value     float64
	monotonic bool
	exemplars []*metricspb.Exemplar
}

// series returns each series's points in the order of arrival. Series are named like gpuspan.gpu.time{state=idle},
// without the labels that the process's series share.
func (r *receiver) series() map[string][]point {
	all := map[string][]point{}
	add := func(name string, labels []*commonpb.KeyValue, p point) {
		var pairs []string
		for _, l := range labels {
			if !slices.Contains([]string{"rank", "gpu", "host.name", "gpuspan.job", "k8s.namespace.name", "k8s.pod.name"}, l.Key) {
				pairs = append(pairs, l.Key+"="+l.Value.GetStringValue())
			}
		}
		name += "{" + strings.Join(pairs, ",") + "}"
		all[name] = append(all[name], p)
	}
	for _, request := range r.metrics {
		for _, m := range request.ScopeMetrics[0].Metrics {
			for _, p := range slices.Concat(m.GetSum().GetDataPoints(), m.GetGauge().GetDataPoints()) {
				add(m.Name, p.Attributes, point{int64(p.TimeUnixNano), p.GetAsDouble(), m.GetSum() != nil, p.Exemplars})
			}
			for _, p := range m.GetExponentialHistogram().GetDataPoints() {
				add(m.Name, p.Attributes, point{int64(p.TimeUnixNano), float64(p.Count), true, p.Exemplars})
			}
		}
	}
	return all
}

// total sums the last values of the series whose names have all the parts.
func (r *receiver) total(parts ...string) (sum float64) {
	series := r.series()
	for _, name := range slices.Sorted(maps.Keys(series)) {
		if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(name, part) }) {
			sum += series[name][len(series[name])-1].value
		}
	}
	return sum
}

// node is a span with those below it.
type node struct {
	*tracepb.Span
	attributes map[string]any
	children   []*node
	size       int
}

func (n *node) length() int64 { return int64(n.EndTimeUnixNano - n.StartTimeUnixNano) }

// trees returns the root of each request that has this name, or any name if it is empty.
func (r *receiver) trees(name string) (roots []*node) {
	for _, request := range r.traces {
		spans, byID := request.ScopeSpans[0].Spans, map[string]*node{}
		for i, s := range spans {
			n := &node{Span: s, attributes: attributes(s.Attributes), size: len(spans)}
			byID[string(s.SpanId)] = n
			if i > 0 {
				parent := byID[string(s.ParentSpanId)]
				parent.children = append(parent.children, n)
			} else if name == "" || name == s.Name {
				roots = append(roots, n)
			}
		}
	}
	return roots
}

func (n *node) child(t *testing.T, path ...string) *node {
	t.Helper()
	for _, name := range path {
		i := slices.IndexFunc(n.children, func(c *node) bool { return c.Name == name })
		if i < 0 {
			t.Fatalf("%q has no %q, only %q", n.Name, name, n.names())
		}
		n = n.children[i]
	}
	return n
}

func (n *node) names() (names []string) {
	for _, c := range n.children {
		names = append(names, c.Name)
	}
	return names
}
