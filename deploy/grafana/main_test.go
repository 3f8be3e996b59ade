package main

import (
	"bytes"
	"os"
	"testing"
)

func TestCommittedDashboardsMatchTheirSource(t *testing.T) {
	for _, b := range boards {
		want, err := b.json()
		if err != nil {
			t.Fatal(err)
		}
		if got, _ := os.ReadFile(b.path()); !bytes.Equal(got, want) {
			t.Errorf("%s is out of date; run: go run -C deploy/grafana .", b.path())
		}
	}
}

// A line that is not full would make the builder put the next panel past the edge.
func TestPanelsFillEachLine(t *testing.T) {
	for _, b := range boards {
		for _, s := range b.sections {
			var used uint32
			for _, p := range s.panels {
				if used += p.width; used == full {
					used = 0
				}
			}
			if used != 0 {
				t.Errorf("%s: %s has a line that is not %d wide", b.name, s.title, full)
			}
		}
	}
}
