//go:build linux

package main

import (
	"fmt"
	"math"
	"os"
	"slices"

	"github.com/weir/weir/internal/text/svg"
)

// A chart draws cost against sources, in panels side by side.
type chart struct{ Panels []panel }

type panel struct {
	Title   string
	sources []int
	// nanos holds, for each of chartedVariants, its cost at each number of sources.
	nanos map[string][]float64
}

// chartedVariants are also the classes of their lines in chartStyle.
var chartedVariants = []string{textbook, weir, oneLine}

const chartStyle = `
text { font: 12px sans-serif; fill: currentColor } .title { font-weight: bold }
path { fill: none; stroke: currentColor; stroke-width: 2 }
.grid { stroke: #ddd; stroke-width: 1 } .tick { stroke: #777; stroke-width: 1 }
.` + textbook + ` { color: #d55e00 } .` + weir + ` { color: #0072b2 } .` + oneLine + ` { color: #777 }
`

// The plot area of a panel, in pixels, and the powers of two that it spans.
const plotWidth, plotHeight, sourceBits = 280, 240, 20

const gridStepNanos = 100

func (p *panel) add(sources int, costs map[string]samples) {
	if p.nanos == nil {
		p.nanos = map[string][]float64{}
	}
	p.sources = append(p.sources, sources)
	for _, name := range chartedVariants {
		p.nanos[name] = append(p.nanos[name], costs[name].median())
	}
}

// topNanos returns the first grid line that no cost in any panel is above.
func (c *chart) topNanos() float64 {
	top := float64(gridStepNanos)
	for _, panel := range c.Panels {
		for _, line := range panel.nanos {
			top = max(top, gridStepNanos*math.Ceil(slices.Max(line)/gridStepNanos))
		}
	}
	return top
}

func (c *chart) save(path string) error {
	picture := &svg.Picture{Width: 810, Height: 335, Title: "Nanoseconds a packet at XDP, by the number of sources"}
	for i, panel := range c.Panels {
		picture.Shifted(float64(50+i*(plotWidth+120)), 45, func() { panel.draw(picture, c.topNanos()) })
	}
	return os.WriteFile(path, picture.File(chartStyle), 0o666)
}

func (p *panel) draw(picture *svg.Picture, topNanos float64) {
	x := func(sources int) float64 { return math.Log2(float64(sources)) / sourceBits * plotWidth }
	y := func(nanos float64) float64 { return math.Round((1 - nanos/topNanos) * plotHeight) }
	var grid []svg.Tick
	for nanos := 0.0; nanos <= topNanos; nanos += gridStepNanos {
		grid = append(grid, svg.Tick{At: y(nanos), Label: fmt.Sprint(nanos)})
	}
	picture.Text("title", 0, -22, svg.Start, p.Title+": ns a packet")
	picture.YAxis(0, plotWidth, grid)
	picture.XAxis(plotHeight, []svg.Tick{{At: x(1), Label: "1"}, {At: x(1 << 8), Label: "256"}, {At: x(1 << 16), Label: "65,536"}, {At: x(1 << 20), Label: "1M"}})
	picture.Text("label", plotWidth/2, plotHeight+39, svg.Middle, "sources")
	for _, name := range chartedVariants {
		nanos, last := p.nanos[name], len(p.sources)-1
		line := svg.From(x(p.sources[0]), y(nanos[0]))
		for i := 1; i <= last; i++ {
			line = line.To(x(p.sources[i]), y(nanos[i]))
		}
		picture.Draw(name, line)
		picture.Text(name, x(p.sources[last])+6, y(nanos[last])+4, svg.Start, name)
	}
}
