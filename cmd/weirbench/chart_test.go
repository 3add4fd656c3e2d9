//go:build linux

package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestTheChartScalesItsCostsToTheGrid(t *testing.T) {
	p := panel{Title: "All packets conforming"}
	p.add(1, map[string]samples{textbook: {150}, weir: {100}, oneLine: {50}})
	p.add(1<<20, map[string]samples{textbook: {390}, weir: {300}, oneLine: {200}})
	path := filepath.Join(t.TempDir(), "chart.svg")
	if err := (&chart{Panels: []panel{p, p}}).save(path); err != nil {
		t.Fatal(err)
	}
	if got, _ := os.ReadFile(path); strings.Count(string(got), `<path class="weir" d="M0 180L280 60"/>`) != 2 {
		t.Errorf("weir's line does not run from a quarter to three quarters of 400 ns in:\n%s", got)
	}
}
