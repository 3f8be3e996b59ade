package integration

import (
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"
)

const rulesFile = "../deploy/prometheus/rules.yaml"

// ruler is a Prometheus whose own rule manager runs the shipped rules at moments of the past, so that no test waits
// for a fault to age.
type ruler struct {
	prometheus
	config string
}

func startRuler(t *testing.T) ruler {
	config := filepath.Join(t.TempDir(), "prometheus.yaml")
	must(t, os.WriteFile(config, nil, 0o600))
	program := build(t, "servers/prometheus", "github.com/prometheus/prometheus/cmd/prometheus", "-tags=remove_all_sd")
	address := freeAddresses(t, 1)[0]
	serve(t, "", "http://"+address+"/-/ready", program, "--config.file="+config, "--web.listen-address="+address,
		"--web.enable-otlp-receiver", "--enable-feature=exemplar-storage", "--web.enable-lifecycle")
	return ruler{prometheus("http://" + address), config}
}

func (r ruler) configure(t *testing.T, config string) {
	t.Helper()
	must(t, os.WriteFile(r.config, []byte(config), 0o600))
	response, err := http.Post(string(r.prometheus)+"/-/reload", "", nil)
	must(t, err)
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		t.Fatalf("Prometheus refuses this configuration:\n%s", config)
	}
}

type alert struct {
	Labels, Annotations map[string]string
	State               string
}

// evaluate runs the rules just after a moment, which must be later than the last, and returns the alerts.
func (r ruler) evaluate(t *testing.T, moment time.Time) (alerts []alert) {
	t.Helper()
	rules, err := os.ReadFile(rulesFile)
	must(t, err)
	const group = "  - name: gpuspan\n"
	shifted := fmt.Sprintf("%s    interval: 100ms\n    query_offset: %dms\n", group, time.Since(moment).Milliseconds())
	must(t, os.WriteFile(r.config+".rules", []byte(strings.Replace(string(rules), group, shifted, 1)), 0o600))
	r.configure(t, fmt.Sprintf("rule_files: [%q]", r.config+".rules"))
	began := time.Now()
	var answer struct {
		Data struct {
			Groups []struct {
				LastEvaluation time.Time
				Rules          []struct {
					Name, LastError string
					Alerts          []alert
				}
			}
		}
	}
	await(t, "the rules", func() bool {
		answer.Data.Groups = nil
		must(t, get(string(r.prometheus)+"/api/v1/rules", &answer))
		return answer.Data.Groups[0].LastEvaluation.After(began)
	})
	for _, rule := range answer.Data.Groups[0].Rules {
		if alerts = append(alerts, rule.Alerts...); rule.LastError != "" {
			t.Fatalf("%s: %s", rule.Name, rule.LastError)
		}
	}
	return alerts
}

func unixTime(moment time.Time) string {
	return strconv.FormatFloat(float64(moment.UnixMilli())/1000, 'f', 3, 64)
}

func (p prometheus) queryAt(t *testing.T, moment time.Time, query string) []sample {
	t.Helper()
	var answer struct{ Data struct{ Result []sample } }
	must(t, get(string(p)+"/api/v1/query?"+url.Values{"query": {query}, "time": {unixTime(moment)}}.Encode(), &answer))
	return answer.Data.Result
}
