package main

import (
	"encoding/json"
	"net/url"
	"regexp"
	"strings"

	"github.com/grafana/grafana-foundation-sdk/go/common"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
)

var (
	metricStore = common.DataSourceRef{Type: new("prometheus"), Uid: new("${prometheus}")}
	traceStore  = common.DataSourceRef{Type: new("tempo"), Uid: new("${tempo}")}
)

type board struct {
	name      string
	variables []*dashboard.QueryVariableBuilder
	// traces, if set, is the TraceQL of a link into Tempo.
	traces   string
	sections []section
}

type section struct {
	title  string
	panels []panel
}

//nolint:staticcheck // The successor of this builder needs a newer Grafana.
func (b board) builder() *dashboard.DashboardBuilder {
	d := dashboard.NewDashboardBuilder("gpuspan: " + b.name)
	d.Uid("gpuspan-"+b.name).Tags([]string{"gpuspan"}).Time("now-1h", "now").Refresh("30s").Tooltip(dashboard.DashboardCursorSyncCrosshair)
	d.WithVariable(dashboard.NewDatasourceVariableBuilder("prometheus").Label("Metrics").Type("prometheus"))
	d.Link(dashboard.NewDashboardLinkBuilder("gpuspan").Type(dashboard.DashboardLinkTypeDashboards).
		Tags([]string{"gpuspan"}).IncludeVars(true).KeepTime(true))
	if b.traces != "" {
		d.WithVariable(dashboard.NewDatasourceVariableBuilder("tempo").Label("Traces").Type("tempo"))
		d.Link(link("All traces", explore(b.traces)))
	}
	for _, v := range b.variables {
		d.WithVariable(v)
	}
	var id uint32
	for _, s := range b.sections {
		id++
		d.WithRow(dashboard.NewRowBuilder(s.title).Id(id))
		for _, p := range s.panels {
			id++
			d.WithPanel(p.builder().Id(id))
		}
	}
	return d
}

// variable offers the values that a label has on some series.
func variable(name, label, series string) *dashboard.QueryVariableBuilder {
	query := "label_values(" + series + ", " + label + ")"
	return dashboard.NewQueryVariableBuilder(name).Label(strings.ToUpper(name[:1]) + name[1:]).Datasource(metricStore).
		Query(dashboard.StringOrMap{String: &query}).Definition(query).
		Refresh(dashboard.VariableRefreshOnTimeRangeChanged).Sort(dashboard.VariableSortNaturalAsc)
}

// orAll makes a variable start at All, which also matches series without the label.
func orAll(v *dashboard.QueryVariableBuilder) *dashboard.QueryVariableBuilder {
	return v.IncludeAll(true).AllValue(".*").Current(dashboard.VariableOption{
		Text: dashboard.StringOrArrayOfString{String: new("All")}, Value: dashboard.StringOrArrayOfString{String: new("$__all")},
	})
}

func link(title, address string) *dashboard.DashboardLinkBuilder {
	return dashboard.NewDashboardLinkBuilder(title).Type(dashboard.DashboardLinkTypeLink).Url(address)
}

// open is the address of another board, with this one's time range and stores.
func open(name, variables string) string {
	return "/d/gpuspan-" + name + "?${__url_time_range}&${prometheus:queryparam}&" + variables
}

var escapedVariable = regexp.MustCompile(`%24%7B(\w+)%7D`)

// explore is the address of a TraceQL search, with its variables left for Grafana to fill in.
func explore(traceQL string) string {
	panes, _ := json.Marshal(map[string]any{"traces": map[string]any{
		"datasource": traceStore.Uid,
		"queries":    []any{map[string]any{"refId": "A", "datasource": traceStore, "queryType": "traceql", "query": traceQL}},
		"range":      map[string]string{"from": "${__from}", "to": "${__to}"},
	}})
	return "/explore?schemaVersion=1&panes=" + escapedVariable.ReplaceAllString(url.QueryEscape(string(panes)), "$${$1:percentencode}")
}
