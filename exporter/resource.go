package exporter

import (
	"strings"

	"go.opentelemetry.io/otel/attribute"

	"github.com/gpuspan/gpuspan/activity"
	"github.com/gpuspan/gpuspan/internal/kernelname"
	"github.com/gpuspan/gpuspan/internal/text"
)

const (
	maxLabel = 200
	// maxAttribute is where Tempo cuts.
	maxAttribute = 2048
)

// resourceOf describes a process. Its own settings win over the agent's, and those over what gpuspan knows.
func resourceOf(p *activity.Process) attribute.Set {
	const service, instance = "service.name", "service.instance.id"
	attributes := []attribute.KeyValue{attribute.String(service, "gpuspan"), attribute.Int("process.pid", p.PID)}
	add := func(key, value string) {
		if value != "" {
			attributes = append(attributes, attribute.String(shorten(key, maxLabel), shorten(value, maxAttribute)))
		}
	}
	add("host.name", p.Host)
	add("process.executable.name", p.Command)
	add("gpuspan.tracer", p.Tracer)
	add("gpuspan.job", p.Job)
	if p.Rank != nil {
		attributes = append(attributes, attribute.Int("gpuspan.rank", *p.Rank))
	}
	if p.WorldSize > 0 {
		attributes = append(attributes, attribute.Int("gpuspan.world_size", p.WorldSize))
	}
	// Prometheus tells processes apart by the instance alone, and all ranks of a job may have been given the same one.
	id := p.ID
	for _, settings := range [][2]string{
		{getenv("OTEL_RESOURCE_ATTRIBUTES"), getenv("OTEL_SERVICE_NAME")}, {p.Resource, p.Service},
	} {
		pairs, _ := parsePairs(settings[0])
		for _, pair := range pairs {
			if add(pair[0], pair[1]); pair[0] == instance {
				id = pair[1] + "/" + p.ID
			}
		}
		add(service, settings[1])
	}
	add(instance, id)
	return attribute.NewSet(attributes...)
}

// shorten returns s as printable UTF-8, without which a whole request is refused, in at most limit bytes. Strings
// that differ only after the cut stay apart.
func shorten(s string, limit int) string {
	if s = text.Printable(s); len(s) <= limit {
		return s
	}
	tag := "…" + kernelname.Tag(s)
	return strings.ToValidUTF8(s[:limit-len(tag)], "") + tag
}
