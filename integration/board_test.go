package integration

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

// board is a dashboard's JSON. This file does with its queries what Grafana would.
type board struct {
	UID        string
	Links      []struct{ URL string }
	Templating struct {
		List []struct{ Type, Name, Query, AllValue string }
	}
	Panels []panel
	text   string
}

type panel struct {
	Title, Type     string
	Targets         []target
	Transformations []struct {
		Options struct{ Include struct{ Names []string } }
	}
}

type target struct {
	Expr, LegendFormat string
	Exemplar, Range    bool
	// Query is TraceQL.
	Query string
}

func readBoard(t *testing.T, name string) (b board) {
	text, err := os.ReadFile("../deploy/grafana/dashboards/" + name + ".json")
	must(t, err)
	must(t, json.Unmarshal(text, &b))
	b.text = string(text)
	return b
}

// view is a dashboard with its variables set, at a moment.
type view struct {
	board
	prometheus
	variables map[string]string
	moment    time.Time
}

var reference = regexp.MustCompile(`\$(\w+)|\$\{(\w+)(?::percentencode)?\}`)

func (v view) fill(t *testing.T, text string) string {
	return reference.ReplaceAllStringFunc(text, func(whole string) string {
		m := reference.FindStringSubmatch(whole)
		value, ok := v.variables[m[1]+m[2]]
		if !ok {
			t.Fatalf("%s has no variable %s", v.UID, whole)
		}
		return value
	})
}

// open sets each variable as chosen, which must be among its options. The rest take All, or else their first option.
func (p prometheus) open(t *testing.T, name string, rateInterval time.Duration, chosen map[string]string) view {
	v := view{board: readBoard(t, name), prometheus: p, variables: map[string]string{
		"__rate_interval": rateInterval.String(), "__range": "1h", "__from": "1", "__to": "2", "tempo": "tempo",
	}}
	for _, variable := range v.Templating.List {
		if variable.Type != "query" {
			continue
		}
		m := regexp.MustCompile(`^label_values\((.*), (\w+)\)$`).FindStringSubmatch(v.fill(t, variable.Query))
		var options struct{ Data []string }
		must(t, get(fmt.Sprintf("%s/api/v1/label/%s/values?%s", p, m[2], url.Values{"match[]": {m[1]}}.Encode()), &options))
		switch value := chosen[variable.Name]; {
		case slices.Contains(options.Data, value):
			v.variables[variable.Name] = value
		case value == "" && variable.AllValue != "":
			v.variables[variable.Name] = variable.AllValue
		case value == "" && len(options.Data) > 0:
			v.variables[variable.Name] = options.Data[0]
		default:
			t.Fatalf("%s offers %q for %s, and not %q", v.UID, options.Data, variable.Name, value)
		}
	}
	return v
}

// shown returns a panel's last values by legend, or a table's by the cells that start a row and then the column.
func (v view) shown(t *testing.T, p panel) map[string]float64 {
	values := map[string]float64{}
	for _, q := range p.Targets {
		for _, s := range v.run(t, q) {
			key := regexp.MustCompile(`\{\{\w+\}\}`).ReplaceAllStringFunc(q.LegendFormat, func(label string) string {
				return s.Metric[strings.Trim(label, "{}")]
			})
			if p.Type == "table" {
				var cells []string
				for _, column := range p.Transformations[1].Options.Include.Names {
					// A process's id is random.
					if s.Metric[column] != "" && column != "instance" {
						cells = append(cells, s.Metric[column])
					}
				}
				key = strings.TrimSpace(strings.Join(append(cells, key), " "))
			}
			if _, twice := values[key]; twice {
				t.Errorf("%s has %q twice", p.Title, key)
			}
			values[key] = s.value()
		}
	}
	return values
}

func (v view) run(t *testing.T, q target) (samples []sample) {
	if !q.Range {
		return v.queryAt(t, v.moment, v.fill(t, q.Expr))
	}
	var answer struct {
		Data struct {
			Result []struct {
				Metric map[string]string
				Values [][2]any
			}
		}
	}
	must(t, get(string(v.prometheus)+"/api/v1/query_range?"+url.Values{
		"query": {v.fill(t, q.Expr)}, "start": {unixTime(v.moment.Add(-time.Hour))}, "end": {unixTime(v.moment)}, "step": {"15"},
	}.Encode(), &answer))
	for _, series := range answer.Data.Result {
		last := series.Values[len(series.Values)-1]
		if at, _ := last[0].(float64); at > float64(v.moment.Unix()-1) {
			samples = append(samples, sample{series.Metric, last})
		}
	}
	return samples
}

// figures are all that a panel should show, apart from zeros. A key that ends in * is a prefix.
type figures map[string]bounds

type bounds struct{ low, high float64 }

func exactly(value float64) bounds { return bounds{value * (1 - 1e-9), value * (1 + 1e-9)} }

// about allows for the part of a step at each end of a window, and for GPUs that differ by 1%.
func about(value float64) bounds { return bounds{value * 0.97, value * 1.03} }

// bucketed allows for a histogram's buckets.
func bucketed(value float64) bounds { return bounds{value / 1.1, value * 1.1} }

var positive = bounds{math.SmallestNonzeroFloat64, math.MaxFloat64}

// faults compares them with what is shown.
func (f figures) faults(shown map[string]float64) (faults []string) {
	shown = maps.Clone(shown)
	for key, want := range f {
		if prefix, ok := strings.CutSuffix(key, "*"); ok {
			for other := range shown {
				if strings.HasPrefix(other, prefix) {
					key = other
				}
			}
		}
		if got, ok := shown[key]; !ok || !(got >= want.low && got <= want.high) {
			faults = append(faults, fmt.Sprintf("%q is %v (shown: %v), want %v", key, got, ok, want))
		}
		delete(shown, key)
	}
	for key, value := range shown {
		if value != 0 {
			faults = append(faults, fmt.Sprintf("%q is %v, want none", key, value))
		}
	}
	return faults
}

// faults checks the named panels, and notes each of their queries that gave data.
func (v view) faults(t *testing.T, want map[string]figures, proven map[string]bool) (faults []string) {
	for title, figures := range want {
		i := slices.IndexFunc(v.Panels, func(p panel) bool { return p.Title == title && p.Type != "row" })
		if i < 0 {
			t.Fatalf("%s has no panel %q", v.UID, title)
		}
		for _, fault := range figures.faults(v.shown(t, v.Panels[i])) {
			faults = append(faults, fmt.Sprintf("%s, %s: %s", v.UID, title, fault))
		}
		for _, q := range v.Panels[i].Targets {
			if slices.ContainsFunc(v.run(t, q), func(s sample) bool { return s.value() > 0 }) {
				proven[v.UID+q.Expr] = true
			}
		}
	}
	return faults
}
