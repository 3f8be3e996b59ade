package main

import (
	"slices"

	"github.com/grafana/grafana-foundation-sdk/go/cog"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/grafana/grafana-foundation-sdk/go/prometheus"
	"github.com/grafana/grafana-foundation-sdk/go/tempo"
	"github.com/grafana/grafana-foundation-sdk/go/units"
)

// Widths.
const (
	full    = 24
	half    = 12
	third   = 8
	quarter = 6
)

const share = units.PercentUnit

type kind int

const (
	lines kind = iota
	stacked
	number
	table
	traces
)

type panel struct {
	kind        kind
	width       uint32
	title, help string
	unit        string
	queries     []query
	// exemplars lead from the lines to traces.
	exemplars bool
	// labels are a table's first columns, and the first of them links to address.
	labels  []string
	address string
}

// query is a set of lines, a table's column, or the TraceQL of a list of traces.
type query struct {
	// name is the legend, or the column's heading. A table's query with no name gives only its labels.
	name, expr string
	unit       string
}

var stateColors = map[string]string{
	"compute": "green", "graph": "dark-green", "communication": "blue", "memory": "orange", "idle": "red", "unobserved": "gray",
}

var headings = map[string]string{
	"k8s_namespace_name": "Namespace", "k8s_pod_name": "Pod", "gpuspan_job": "Job", "host_name": "Node", "rank": "Rank",
	"gpu": "GPU", "instance": "Process", "process_pid": "PID", "pid": "PID", "process_executable_name": "Program",
	"gpuspan_tracer": "Tracer", "alertname": "Alert", "workload": "Workload", "severity": "Severity", "reason": "Reason",
	"stuck": "Stuck in", "last_finished": "Last to finish", "why": "Why", "error_type": "Type",
}

func refID(i int) string { return string(rune('A' + i)) }

func (p panel) builder() *dashboard.PanelBuilder {
	b := dashboard.NewPanelBuilder().Title(p.title).Description(p.help).Span(p.width).Height(8).Datasource(metricStore)
	if p.kind == traces {
		return b.Type("table").Datasource(traceStore).WithTarget(tempo.NewDataqueryBuilder().RefId(refID(0)).Datasource(traceStore).
			QueryType("traceql").Query(p.queries[0].expr).Limit(20).TableType(tempo.SearchTableTypeTraces))
	}
	for i, q := range p.queries {
		target := prometheus.NewDataqueryBuilder().RefId(refID(i)).Datasource(metricStore).Expr(q.expr).LegendFormat(q.name)
		switch p.kind {
		case table:
			target.Instant().Format(prometheus.PromQueryFormatTable)
		case number:
			target.Instant()
		default:
			target.Range().Exemplar(p.exemplars && i == 0)
		}
		b.WithTarget(target)
	}
	// With this, $__rate_interval spans four of the agent's points.
	b.Interval("15s")
	switch p.kind {
	case table:
		return p.asTable(b)
	case number:
		return b.Type("stat").Height(4).Unit(p.unit).Options(map[string]any{
			"colorMode": "none", "graphMode": "none", "reduceOptions": map[string]any{"calcs": []string{"lastNotNull"}},
		})
	default:
		return p.asLines(b)
	}
}

func (p panel) asLines(b *dashboard.PanelBuilder) *dashboard.PanelBuilder {
	b.Type("timeseries").Unit(p.unit).Min(0).Options(map[string]any{
		"legend":  map[string]any{"showLegend": true, "displayMode": "list", "placement": "bottom"},
		"tooltip": map[string]any{"mode": "multi", "sort": "desc"},
	})
	if p.kind == stacked {
		b.Custom(map[string]any{"fillOpacity": 70, "lineWidth": 0, "stacking": map[string]string{"mode": "normal"}})
	}
	if p.address != "" {
		b.DataLinks(p.links())
	}
	if p.queries[0].name == "{{state}}" {
		for _, state := range allStates {
			b.OverrideByName(state, property("color", map[string]string{"mode": "fixed", "fixedColor": stateColors[state]}))
		}
	}
	return b
}

func (p panel) links() []cog.Builder[dashboard.DashboardLink] {
	return []cog.Builder[dashboard.DashboardLink]{link("Open", p.address)}
}

func property(id string, value any) []dashboard.DynamicConfigValue {
	return []dashboard.DynamicConfigValue{{Id: id, Value: value}}
}

// asTable merges the queries' rows by their labels. Columns keep their own names, which links refer to.
func (p panel) asTable(b *dashboard.PanelBuilder) *dashboard.PanelBuilder {
	columns := slices.Clone(p.labels)
	for _, label := range p.labels {
		b.OverrideByName(label, property("displayName", headings[label]))
	}
	for i, q := range p.queries {
		column := "Value"
		if len(p.queries) > 1 {
			column += " #" + refID(i)
		}
		if q.name == "" {
			continue
		}
		columns = append(columns, column)
		style := append(property("displayName", q.name), property("unit", q.unit)...)
		if q.unit == share {
			style = slices.Concat(style, property("min", 0), property("max", 1), property("decimals", 1),
				property("color", map[string]string{"mode": "fixed", "fixedColor": "blue"}),
				property("custom.cellOptions", map[string]string{"type": "gauge", "mode": "basic"}))
		}
		b.OverrideByName(column, style)
	}
	if p.address != "" {
		b.OverrideByName(p.labels[0], property("links", []map[string]string{{"title": "Open", "url": p.address}}))
	}
	order := map[string]int{}
	for i, column := range columns {
		order[column] = i
	}
	transform := func(id string, options map[string]any) {
		b.WithTransformation(dashboard.DataTransformerConfig{Id: id, Options: options})
	}
	transform("merge", map[string]any{})
	transform("filterFieldsByName", map[string]any{"include": map[string]any{"names": columns}})
	transform("organize", map[string]any{"indexByName": order})
	if slices.Contains(p.labels, "rank") {
		transform("convertFieldType", map[string]any{"conversions": []any{map[string]string{"targetField": "rank", "destinationType": "number"}}})
		transform("sortBy", map[string]any{"sort": []any{map[string]string{"field": "rank"}}})
	}
	return b.Type("table").NoValue("–").Custom(map[string]any{"filterable": true})
}
