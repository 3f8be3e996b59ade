// Command grafana writes gpuspan's dashboards into the folder "dashboards". Run it from its own folder with "go run .".
package main

import (
	"bytes"
	"encoding/json"
	"log"
	"os"
	"path/filepath"
)

var boards = []board{fleet, job, process}

func (b board) path() string { return filepath.Join("dashboards", b.name+".json") }

func (b board) json() ([]byte, error) {
	built, err := b.builder().Build()
	if err != nil {
		return nil, err
	}
	// The builder would put links away in a menu.
	for i := range built.Links {
		built.Links[i].Placement = nil
	}
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	err = encoder.Encode(built)
	return text.Bytes(), err
}

func main() {
	for _, b := range boards {
		text, err := b.json()
		if err == nil {
			err = os.WriteFile(b.path(), text, 0o644)
		}
		if err != nil {
			log.Fatal(err)
		}
	}
}
