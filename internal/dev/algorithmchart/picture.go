package algorithmchart

import (
	"fmt"
	"time"

	"github.com/weir/weir/internal/text/svg"
)

const (
	width, left, plotWidth = 860, 20, 820
	top, rowHeight         = 56, 124
	// baseline is how far below a row's top its zero lies.
	baseline = 88
)

const style = `
text { font: 13px sans-serif; fill: #555 } .title { font-weight: bold; fill: #111 }
path { fill: none } .grid { stroke: #e6e6e6 } .rate { stroke: #333; stroke-dasharray: 4 3 }
.area { fill: #d6e6f5; stroke: #7fb0dc } .delivered { stroke: #14599c } .dropped { stroke: #e0602a }
`

// SVG draws the rows above one time axis.
func SVG(rows []Row) []byte {
	p := &svg.Picture{
		Width: width, Height: float64(top + len(rows)*rowHeight + 16),
		Title: fmt.Sprintf("The same traffic through each algorithm, at %d packets a second", ratePerSecond),
	}
	drawKey(p)
	var seconds []time.Duration
	for at := time.Duration(0); at <= span; at += time.Second {
		seconds = append(seconds, at)
		p.Text("label", x(at), p.Height-14, svg.Middle, fmt.Sprintf("%.0f s", at.Seconds()))
	}
	for i, row := range rows {
		p.Shifted(0, float64(top+i*rowHeight), func() {
			p.Draw("grid", strokes(seconds, 20, baseline))
			row.draw(p)
		})
	}
	return p.File(style)
}

func drawKey(p *svg.Picture) {
	threeStrokes := func(x float64) svg.Path { return svg.From(x, 17).ToY(29).Jump(x+5, 17).ToY(29).Jump(x+10, 17).ToY(29) }
	p.Draw("area", svg.From(20, 16).ToX(42).ToY(30).ToX(20).Close())
	p.Text("label", 48, 28, svg.Start, "packets delivered in the last second")
	p.Draw("rate", svg.From(320, 23).ToX(344))
	p.Text("label", 350, 28, svg.Start, fmt.Sprintf("rate: %d/s", ratePerSecond))
	p.Draw("delivered", threeStrokes(460))
	p.Text("label", 478, 28, svg.Start, "a packet leaves")
	p.Draw("dropped", threeStrokes(620))
	p.Text("label", 638, 28, svg.Start, "a packet is dropped")
}

func (r *Row) draw(p *svg.Picture) {
	p.Text("title", left, 12, svg.Start, r.Title)
	p.Text("label", 230, 12, svg.Start, r.Keys)
	p.Text("label", left+plotWidth, 12, svg.End, fmt.Sprintf("at most %d in a second", r.Peak()))

	area := svg.From(left, baseline)
	for at, shown := time.Duration(0), 0; at <= span; at += ms {
		if packets := r.lastSecond(at); packets != shown {
			area, shown = area.ToX(x(at)).ToY(y(packets)), packets
		}
	}
	p.Draw("area", area.ToX(x(span)).ToY(baseline).Close())
	p.Draw("rate", svg.From(left, y(ratePerSecond)).ToX(x(span)))
	p.Draw("delivered", strokes(r.Delivered, baseline+2, 10))
	p.Draw("dropped", strokes(r.Dropped, baseline+14, 7))
}

// strokes returns an upright line at each time, in the middle of its pixel so that it is sharp.
func strokes(times []time.Duration, from, length float64) (path svg.Path) {
	for _, at := range times {
		path = path.Jump(x(at)+0.5, from).ToY(from + length)
	}
	return path
}

// Whole pixels keep the file the same on every processor.
func x(at time.Duration) float64 { return float64(left + at*plotWidth/span) }
func y(packets int) float64      { return float64(baseline - packets*5/4) }
