package integration

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

const patience = 2 * time.Minute

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// build compiles a program of the module in dir. The result is kept, so that the next run need not link it again.
func build(t *testing.T, dir, program string, flags ...string) string {
	t.Helper()
	path, err := filepath.Abs(filepath.Join("..", "build", "tools", "integration", filepath.Base(program)))
	must(t, err)
	args := append([]string{"build", "-C", dir, "-buildvcs=false", "-o", path}, flags...)
	if output, err := exec.Command("go", append(args, program)...).CombinedOutput(); err != nil {
		t.Fatalf("building %s: %v\n%s", program, err, output)
	}
	return path
}

// freeAddresses returns distinct addresses on the loopback interface.
func freeAddresses(t *testing.T, n int) (addresses []string) {
	for range n {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		defer listener.Close()
		addresses = append(addresses, listener.Addr().String())
	}
	return addresses
}

// serve runs a server, in a folder with its config.yaml, until the test ends. It returns once the URL answers.
func serve(t *testing.T, config, readyURL, program string, args ...string) {
	t.Helper()
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = t.TempDir(), []string{}, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	must(t, os.WriteFile(filepath.Join(cmd.Dir, "config.yaml"), []byte(config), 0o600))
	var log strings.Builder
	cmd.Stderr = &log
	must(t, cmd.Start())
	ended := make(chan struct{})
	go func() {
		_ = cmd.Wait()
		close(ended)
	}()
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		if <-ended; t.Failed() {
			t.Logf("%s last wrote:\n%s", filepath.Base(program), log.String()[max(0, log.Len()-2000):])
		}
	})
	for deadline := time.After(patience); get(readyURL, nil) != nil; {
		select {
		case <-ended:
			t.Fatalf("%s ended", program)
		case <-deadline:
			t.Fatalf("%s does not answer", program)
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func get(address string, answer any) error {
	response, err := http.Get(address)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s: %s: %w", address, response.Status, body, err)
	}
	if answer == nil {
		return nil
	}
	return json.Unmarshal(body, answer)
}

// prometheus is the URL of a server with no configuration. It takes OTLP only over HTTP.
type prometheus string

func startPrometheus(t *testing.T) prometheus {
	program := build(t, "servers/prometheus", "github.com/prometheus/prometheus/cmd/prometheus", "-tags=remove_all_sd")
	address := freeAddresses(t, 1)[0]
	serve(t, "", "http://"+address+"/-/ready", program, "--config.file=config.yaml", "--web.listen-address="+address,
		"--web.enable-otlp-receiver", "--enable-feature=exemplar-storage")
	return prometheus("http://" + address)
}

type sample struct {
	Metric map[string]string
	Value  [2]any
}

func (s sample) value() float64 {
	value, _ := strconv.ParseFloat(fmt.Sprint(s.Value[1]), 64)
	return value
}

func (p prometheus) query(t *testing.T, query string) []sample {
	t.Helper()
	var answer struct{ Data struct{ Result []sample } }
	// The final point of a very short job is up to a few milliseconds ahead.
	at := strconv.FormatInt(time.Now().Unix()+2, 10)
	must(t, get(string(p)+"/api/v1/query?"+url.Values{"query": {query}, "time": {at}}.Encode(), &answer))
	return answer.Data.Result
}

// number is zero when the query matches nothing.
func (p prometheus) number(t *testing.T, format string, args ...any) (sum float64) {
	t.Helper()
	for _, s := range p.query(t, fmt.Sprintf(format, args...)) {
		sum += s.value()
	}
	return sum
}

// exemplars returns the trace and span ids on the series that a selector matches.
func (p prometheus) exemplars(t *testing.T, selector string) (ids [][2]string) {
	t.Helper()
	var answer struct {
		Data []struct {
			Exemplars []struct{ Labels map[string]string }
		}
	}
	must(t, get(string(p)+"/api/v1/query_exemplars?"+url.Values{"query": {selector}}.Encode(), &answer))
	for _, series := range answer.Data {
		for _, e := range series.Exemplars {
			ids = append(ids, [2]string{e.Labels["trace_id"], e.Labels["span_id"]})
		}
	}
	return ids
}

// jaeger has the URL of its query API, and an OTLP endpoint for each protocol.
type jaeger struct {
	api       string
	endpoints map[string]string
}

const jaegerConfig = `
service:
  extensions: [jaeger_storage, jaeger_query]
  pipelines:
    traces: {receivers: [otlp], exporters: [jaeger_storage_exporter]}
  telemetry:
    metrics: {level: none}
extensions:
  jaeger_storage:
    backends:
      store: {memory: {max_traces: 100000}}
  jaeger_query:
    storage: {traces: store}
    enable_tracing: false
    http: {endpoint: %q}
    grpc: {endpoint: %q}
receivers:
  otlp:
    protocols:
      http: {endpoint: %q}
      grpc: {endpoint: %q}
exporters:
  jaeger_storage_exporter: {trace_storage: store}
`

func startJaeger(t *testing.T) jaeger {
	program := build(t, "servers/jaeger", "github.com/jaegertracing/jaeger/cmd/jaeger")
	a := freeAddresses(t, 4)
	j := jaeger{"http://" + a[0] + "/api/v3", map[string]string{"http/protobuf": "http://" + a[2] + "/v1/traces", "grpc": "http://" + a[3]}}
	serve(t, fmt.Sprintf(jaegerConfig, a[0], a[1], a[2], a[3]), j.api+"/services", program, "--config=config.yaml")
	return j
}

type span struct {
	TraceID, SpanID, ParentSpanID, Name string
	Start                               int64 `json:"startTimeUnixNano,string"`
	End                                 int64 `json:"endTimeUnixNano,string"`
	Status                              struct{ Code int }
	Attributes                          []struct {
		Key   string
		Value struct {
			StringValue string
			IntValue    int64 `json:",string"`
		}
	}
}

// attribute returns one of gpuspan's own, as text and as a number.
func (s span) attribute(key string) (string, int64) {
	for _, a := range s.Attributes {
		if a.Key == "gpuspan."+key {
			return a.Value.StringValue, a.Value.IntValue
		}
	}
	return "", 0
}

func (s span) number(key string) int64 {
	_, n := s.attribute(key)
	return n
}

func (j jaeger) spans(t *testing.T, service string) (spans []span) {
	t.Helper()
	var answer struct {
		Result struct {
			ResourceSpans []struct{ ScopeSpans []struct{ Spans []span } }
		}
	}
	must(t, get(j.api+"/traces?"+url.Values{
		"query.service_name": {service}, "query.num_traces": {"1000"},
		"query.start_time_min": {time.Now().Add(-time.Hour).Format(time.RFC3339)},
		"query.start_time_max": {time.Now().Add(time.Minute).Format(time.RFC3339)},
	}.Encode(), &answer))
	for _, resource := range answer.Result.ResourceSpans {
		for _, scope := range resource.ScopeSpans {
			spans = append(spans, scope.Spans...)
		}
	}
	return spans
}
