// Package svg writes the charts of the report, the manual and the benchmark. Shapes and text
// carry a CSS class, and the caller's style sheet gives them their looks.
package svg

import (
	"fmt"
	"html"
	"math"
	"strings"
)

// A Picture is drawn in pixels, with y running down. What is drawn later lies on top.
type Picture struct {
	Width, Height float64
	// Title tells what the picture shows to someone who cannot see it.
	Title string
	body  strings.Builder
}

// An Anchor is the part of a text that lies at its x.
type Anchor string

// The anchors.
const (
	Start  Anchor = "start"
	Middle Anchor = "middle"
	End    Anchor = "end"
)

// Text writes a line of any text, with its baseline at y.
func (p *Picture) Text(class string, x, y float64, anchor Anchor, text string) {
	fmt.Fprintf(&p.body, "<text class=\"%s\" x=\"%g\" y=\"%g\" text-anchor=\"%s\">%s</text>\n",
		html.EscapeString(class), tenth(x), tenth(y), anchor, html.EscapeString(text))
}

// Draw adds a path.
func (p *Picture) Draw(class string, path Path) {
	fmt.Fprintf(&p.body, "<path class=\"%s\" d=\"%s\"/>\n", html.EscapeString(class), path)
}

// Shifted moves all that draw adds right by x and down by y.
func (p *Picture) Shifted(x, y float64, draw func()) {
	fmt.Fprintf(&p.body, "<g transform=\"translate(%g %g)\">\n", tenth(x), tenth(y))
	draw()
	p.body.WriteString("</g>\n")
}

// A Tick is a labelled place on an axis.
type Tick struct {
	At    float64
	Label string
}

// YAxis draws a line of class "grid" from left to right at each tick, with its label on the left.
func (p *Picture) YAxis(left, right float64, ticks []Tick) {
	for _, tick := range ticks {
		p.Draw("grid", From(left, tick.At).ToX(right))
		p.Text("label", left-8, tick.At+4, End, tick.Label)
	}
}

// XAxis draws a short line of class "tick" down from bottom at each tick, with its label below.
func (p *Picture) XAxis(bottom float64, ticks []Tick) {
	for _, tick := range ticks {
		p.Draw("tick", From(tick.At, bottom).ToY(bottom+5))
		p.Text("label", tick.At, bottom+19, Middle, tick.Label)
	}
}

// Element returns the picture for an HTML page, which gives it its size and its style.
func (p *Picture) Element() string {
	return fmt.Sprintf("<svg viewBox=\"0 0 %g %g\" role=\"img\" aria-label=\"%s\">\n%s</svg>",
		p.Width, p.Height, html.EscapeString(p.Title), &p.body)
}

// File returns the picture as a file of its own, on white so that a dark page can show it too.
func (p *Picture) File(style string) []byte {
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %g %g" width="%[1]g" height="%[2]g" role="img">
<title>%s</title>
<style>%s</style>
<rect width="100%%" height="100%%" fill="#fff"/>
%s</svg>
`, p.Width, p.Height, html.EscapeString(p.Title), html.EscapeString(style), &p.body)
}

// A Path is an outline of straight lines. Its methods extend it as append does a slice.
type Path []byte

// From starts a path.
func From(x, y float64) Path { return Path(nil).Jump(x, y) }

// Jump moves to a point without drawing.
func (p Path) Jump(x, y float64) Path { return fmt.Appendf(p, "M%g %g", tenth(x), tenth(y)) }

// To draws a line to a point.
func (p Path) To(x, y float64) Path { return fmt.Appendf(p, "L%g %g", tenth(x), tenth(y)) }

// ToX draws a level line.
func (p Path) ToX(x float64) Path { return fmt.Appendf(p, "H%g", tenth(x)) }

// ToY draws an upright line.
func (p Path) ToY(y float64) Path { return fmt.Appendf(p, "V%g", tenth(y)) }

// Close draws a line back to the last point that was jumped to.
func (p Path) Close() Path { return append(p, 'z') }

// tenth keeps files short, since no eye sees less than a tenth of a pixel.
func tenth(pixels float64) float64 { return math.Round(10*pixels) / 10 }
