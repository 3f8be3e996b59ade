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

const (
	serviceKey          = "service.name"
	serviceNamespaceKey = "service.namespace"
	instanceKey         = "service.instance.id"
	jobKey              = "gpuspan.job"
	hostKey             = "host.name"
	namespaceKey        = "k8s.namespace.name"
	podKey              = "k8s.pod.name"
	podUIDKey           = "k8s.pod.uid"
)

// seriesKeys are the attributes of a process that each of its series repeats, since Prometheus leaves a resource's on
// target_info.
var seriesKeys = []attribute.Key{jobKey, hostKey, namespaceKey, podKey}

// resourceOf describes a process, or the agent. The process's own OTEL_* settings win over the agent's, and those
// over what gpuspan works out. What the kernel or the kubelet can tell wins over all.
func resourceOf(p *activity.Process) attribute.Set {
	attributes := []attribute.KeyValue{attribute.String(serviceKey, "gpuspan")}
	add := func(key, value string) {
		if value != "" {
			attributes = append(attributes, attribute.String(shorten(key, maxLabel), shorten(value, maxAttribute)))
		}
	}
	add(hostKey, p.Host)
	add("process.executable.name", p.Command)
	add("gpuspan.tracer", p.Tracer)
	add(jobKey, p.Job)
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
			if add(pair[0], pair[1]); pair[0] == instanceKey {
				id = pair[1] + "/" + p.ID
			}
		}
		add(serviceKey, settings[1])
	}
	add(instanceKey, id)
	if p.PID != 0 {
		attributes = append(attributes, attribute.Int("process.pid", p.PID))
	}
	if p.InnerPID != 0 {
		attributes = append(attributes, attribute.Int("process.vpid", p.InnerPID))
	}
	if p.User != nil {
		attributes = append(attributes, attribute.Int("process.user.id", *p.User))
	}
	add("container.id", p.ContainerID)
	add("k8s.container.name", p.ContainerName)
	add(podKey, p.Pod)
	add(podUIDKey, p.PodUID)
	add(namespaceKey, p.Namespace)
	add("k8s.node.name", p.Node)
	add("slurm.job.id", p.SlurmJob)
	return attribute.NewSet(attributes...)
}

// pick returns some of a resource's attributes as labels.
func pick(resource attribute.Set, keys ...attribute.Key) (labels []attribute.KeyValue) {
	for _, key := range keys {
		value, _ := resource.Value(key)
		labels = appendLabel(labels, string(key), value.AsString())
	}
	return labels
}

// appendLabel leaves out an empty value.
func appendLabel(labels []attribute.KeyValue, key, value string) []attribute.KeyValue {
	if value == "" {
		return labels
	}
	return append(labels, attribute.String(key, shorten(value, maxLabel)))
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
