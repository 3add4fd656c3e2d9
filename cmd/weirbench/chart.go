//go:build linux

package main

import (
	"bytes"
	_ "embed"
	"html/template"
	"math"
	"os"
)

// A chart draws cost against sources, in panels side by side.
type chart struct{ Panels []panel }

type panel struct {
	Title string
	Lines []line
}

type line struct {
	Name, Colour string
	Points       []point
}

type point struct{ Sources, Nanos float64 }

//go:embed chart.svg.tmpl
var chartTemplate string

// The plot area of a panel, in pixels, and the powers of two that it spans.
const plotWidth, plotHeight, sourceBits = 280, 240, 20

func (p *panel) add(sources int, costs map[string]samples) {
	if p.Lines == nil {
		p.Lines = []line{{Name: textbook, Colour: "#d55e00"}, {Name: weir, Colour: "#0072b2"}, {Name: oneLine, Colour: "#777777"}}
	}
	for i, l := range p.Lines {
		p.Lines[i].Points = append(p.Lines[i].Points, point{float64(sources), costs[l.Name].median()})
	}
}

// Last is where the line's name goes.
func (l line) Last() point { return l.Points[len(l.Points)-1] }

// gridNanos returns the costs that get a grid line, up to the highest in any panel.
func (c *chart) gridNanos() []float64 {
	const stepNanos = 100
	grid := []float64{0}
	for _, panel := range c.Panels {
		for _, line := range panel.Lines {
			for _, p := range line.Points {
				for grid[len(grid)-1] < p.Nanos {
					grid = append(grid, stepNanos*float64(len(grid)))
				}
			}
		}
	}
	return grid
}

func (c *chart) save(path string) error {
	grid := c.gridNanos()
	page, err := template.New("").Funcs(template.FuncMap{
		"grid": func() []float64 { return grid },
		"ticks": func() map[string]float64 {
			return map[string]float64{"1": 1, "256": 1 << 8, "65,536": 1 << 16, "1M": 1 << 20}
		},
		"left": func(panel int) int { return 50 + panel*(plotWidth+120) },
		"x":    func(sources float64) float64 { return math.Round(math.Log2(sources) / sourceBits * plotWidth) },
		"y":    func(nanos float64) float64 { return math.Round((1 - nanos/grid[len(grid)-1]) * plotHeight) },
	}).Parse(chartTemplate)
	if err != nil {
		return err
	}
	var svg bytes.Buffer
	if err := page.Execute(&svg, c); err != nil {
		return err
	}
	return os.WriteFile(path, svg.Bytes(), 0o666)
}
