package svg

import (
	"encoding/xml"
	"testing"
)

func TestAPictureIsWellFormedAndItsTextStaysText(t *testing.T) {
	const markup = `"></text><script>&amp;`
	p := Picture{Width: 10, Height: 10, Title: markup}
	p.Shifted(1, 2, func() {
		p.Text("a", 0, 0, Start, markup)
		p.Draw("b", From(0.04, 1.26).ToX(2).ToY(3).To(4, 5).Close())
	})
	for _, written := range []string{p.Element(), string(p.File("g > text { fill: red }"))} {
		var got struct {
			Label string `xml:"aria-label,attr"`
			Title string `xml:"title"`
			Text  string `xml:"g>text"`
			Path  struct {
				D string `xml:"d,attr"`
			} `xml:"g>path"`
		}
		err := xml.Unmarshal([]byte(written), &got)
		if err != nil || got.Label+got.Title != markup || got.Text != markup || got.Path.D != "M0 1.3H2V3L4 5z" {
			t.Errorf("read %+v, %v from:\n%s", got, err, written)
		}
	}
}
