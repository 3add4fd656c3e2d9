package algorithmchart

import (
	"bytes"
	"fmt"
	"time"
)

const (
	width, left, plotWidth = 860, 20, 820
	top, rowHeight         = 56, 124
	// baseline is how far below a row's top its zero lies.
	baseline = 88
)

const style = `<style>
text { font: 13px sans-serif; fill: #555 } .title { font-weight: bold; fill: #111 }
.note { text-anchor: end } .time { text-anchor: middle }
path { fill: none } .grid { stroke: #e6e6e6 } .rate { stroke: #333; stroke-dasharray: 4 3 }
.area { fill: #d6e6f5; stroke: #7fb0dc } .delivered { stroke: #14599c } .dropped { stroke: #e0602a }
</style>`

// SVG draws the rows above one time axis.
func SVG(rows []Row) []byte {
	var b bytes.Buffer
	height := top + len(rows)*rowHeight + 16
	fmt.Fprintf(&b, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" width="%[1]d" height="%[2]d">
<title>The same traffic through each algorithm, at %d packets a second</title>
%s
<rect width="100%%" height="100%%" fill="#fff"/>
<path class="area" d="M20 16h22v14h-22z"/><text x="48" y="28">packets delivered in the last second</text>
<path class="rate" d="M320 23h24"/><text x="350" y="28">rate: %[3]d/s</text>
<path class="delivered" d="M460 17v12m5 0v-12m5 0v12"/><text x="478" y="28">a packet leaves</text>
<path class="dropped" d="M620 17v12m5 0v-12m5 0v12"/><text x="638" y="28">a packet is dropped</text>
`, width, height, ratePerSecond, style)
	for at := time.Duration(0); at <= span; at += time.Second {
		fmt.Fprintf(&b, "<text class=\"time\" x=\"%d\" y=\"%d\">%.0f s</text>\n", x(at), height-14, at.Seconds())
	}
	for i, row := range rows {
		fmt.Fprintf(&b, "<g transform=\"translate(0 %d)\">\n", top+i*rowHeight)
		row.draw(&b)
		b.WriteString("</g>\n")
	}
	b.WriteString("</svg>\n")
	return b.Bytes()
}

func (r *Row) draw(b *bytes.Buffer) {
	fmt.Fprintf(b, `<text class="title" x="%d" y="12">%s</text><text x="230" y="12">%s</text>`, left, r.Title, r.Keys)
	fmt.Fprintf(b, "<text class=\"note\" x=\"%d\" y=\"12\">at most %d in a second</text>\n", left+plotWidth, r.Peak())

	var seconds []time.Duration
	for at := time.Duration(0); at <= span; at += time.Second {
		seconds = append(seconds, at)
	}
	strokes(b, "grid", seconds, 20, baseline)

	fmt.Fprintf(b, `<path class="area" d="M%d %d`, left, baseline)
	for at, shown := time.Duration(0), 0; at <= span; at += ms {
		if packets := r.lastSecond(at); packets != shown {
			fmt.Fprintf(b, "H%dV%d", x(at), y(packets))
			shown = packets
		}
	}
	fmt.Fprintf(b, "H%dV%dz\"/>\n<path class=\"rate\" d=\"M%d %dh%d\"/>\n", x(span), baseline, left, y(ratePerSecond), plotWidth)
	strokes(b, "delivered", r.Delivered, baseline+2, 10)
	strokes(b, "dropped", r.Dropped, baseline+14, 7)
}

// strokes draws an upright line at each time.
func strokes(b *bytes.Buffer, class string, times []time.Duration, from, length int) {
	fmt.Fprintf(b, `<path class="%s" d="`, class)
	for _, at := range times {
		fmt.Fprintf(b, "M%d.5 %dv%d", x(at), from, length)
	}
	b.WriteString("\"/>\n")
}

// Whole pixels keep the file the same on every processor.
func x(at time.Duration) int { return left + int(at*plotWidth/span) }
func y(packets int) int      { return baseline - packets*5/4 }
