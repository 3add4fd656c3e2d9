package sharingchart

import (
	"fmt"
	"time"

	"github.com/weir/weir/internal/text/svg"
)

const (
	width, height         = 860, 370
	panelWidth            = 420
	left, plotWidth       = 56, 360
	baseline, pixelsAMbit = 330, 2
	// peakMbit is the top of the plot. A burst may rise above it for a step.
	peakMbit = 125
)

const style = `
text { font: 13px sans-serif; fill: #555 } .title { font-weight: bold; fill: #111 } .got { fill: #111 }
path { fill: none } .grid, .tick { stroke: #e0e0e0 } .total { stroke: #333; stroke-dasharray: 4 3 }
.call { fill: #14599c } .video { fill: #7fb0dc } .backup { fill: #bfe0c2 } .flood { fill: #f2a583 }
`

// SVG draws the panels side by side, each with the senders' delivered rates stacked up.
func SVG(panels []*Panel) []byte {
	p := &svg.Picture{Width: width, Height: height, Title: fmt.Sprintf("What four senders get of %d Mbit/s, first come first served and shared fairly", totalMbit)}
	for i, s := range Senders {
		x := float64(left + 200*i)
		p.Draw(s.Name, svg.From(x, 16).ToX(x+16).ToY(30).ToX(x).Close())
		p.Text("label", x+22, 28, svg.Start, fmt.Sprintf("%s, offers %d Mbit/s", s.Name, s.Mbit))
	}
	for i, panel := range panels {
		p.Shifted(float64(i*panelWidth), 0, func() { panel.draw(p) })
	}
	return p.File(style)
}

func (panel *Panel) draw(p *svg.Picture) {
	p.Text("title", left, 64, svg.Start, panel.Keys)
	p.Text("label", left+plotWidth, 64, svg.End, "Mbit/s delivered")
	var rates, times []svg.Tick
	for mbit := 0; mbit <= peakMbit; mbit += 25 {
		rates = append(rates, svg.Tick{At: y(mbit), Label: fmt.Sprint(mbit)})
	}
	for at := time.Duration(0); at <= span; at += time.Second {
		times = append(times, svg.Tick{At: x(at), Label: fmt.Sprintf("%.0f s", at.Seconds())})
	}
	p.YAxis(left, left+plotWidth, rates)
	p.XAxis(baseline, times)
	// Each area reaches down to the axis, and those of the senders below are drawn over it.
	for top := len(Senders) - 1; top >= 0; top-- {
		p.Draw(Senders[top].Name, panel.stack(top))
	}
	p.Draw("total", svg.From(left, y(totalMbit)).ToX(left+plotWidth))

	const leastLabelledMbit = 8
	below := 0
	for i, s := range Senders {
		mbit := panel.MbitInFlood(i)
		if mbit >= leastLabelledMbit {
			p.Text("got", x((floodStart+floodEnd)/2), y(below+mbit/2)+4, svg.Middle, fmt.Sprint(s.Name, " ", mbit))
		}
		below += mbit
	}
}

// stack outlines the sum of the senders up to the given one.
func (panel *Panel) stack(top int) svg.Path {
	area := svg.From(left, baseline)
	for i, passed := range panel.passed {
		packets := 0
		for _, n := range passed[:top+1] {
			packets += n
		}
		pixels := min(packets*pixelsAMbit/int(step/gapAtOneMbit), peakMbit*pixelsAMbit)
		area = area.ToY(float64(baseline - pixels)).ToX(x(time.Duration(i+1) * step))
	}
	return area.ToY(baseline).Close()
}

// Whole pixels keep the file the same on every processor.
func x(at time.Duration) float64 { return float64(left + at*plotWidth/span) }
func y(mbit int) float64         { return float64(baseline - mbit*pixelsAMbit) }
