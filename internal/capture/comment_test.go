package capture

import (
	"bytes"
	"testing"
	"time"
)

func TestTheCommentsOfWeirCaptureSayHowManySegmentsAPacketHas(t *testing.T) {
	// The headers of a UDP datagram of 8,028 bytes.
	record := Record{LinkType: LinkTypeRaw}
	record.Data = []byte{0x45, 0, 0x1f, 0x5c, 8: 64, 17, 12: 192, 0, 2, 1, 192, 0, 2, 2, 0, 9, 0, 9, 0x1f, 0x48, 0, 0}
	record.Length, record.Time = 8028, time.Unix(1, 0)
	type size struct {
		segments, firstBytes, bytes uint32
		known                       bool
	}
	for comment, want := range map[string]size{
		"verdict=drop":                           {1, 8028, 8028, true},
		`verdict=pass rule="a segments=4"`:       {1, 8028, 8028, true},
		"verdict=drop banned monitor segments=2": {2, 4028, 8056, true},
		"verdict=pass segments=8 rule=dns":       {8, 1028, 8224, true},
		"verdict=pass segments=6":                {6, 1500, 8168, true},
		"see segments=2":                         {6, 1500, 8168, false},
	} {
		var file bytes.Buffer
		w := NewWriter(&file, Format{NG: true})
		if w.WriteCommented(&record, comment) != nil || w.Flush() != nil {
			t.Fatal("cannot write the capture")
		}
		r, err := NewReader(&file, Options{MTU: UsualMTU})
		if err != nil {
			t.Fatal(err)
		}
		read, err := r.Next()
		if err != nil {
			t.Fatal(err)
		}
		if got := (size{read.Info.Segments, read.Info.FirstBytes, read.Info.Bytes, read.SegmentsKnown}); got != want {
			t.Errorf("%s: got %+v, want %+v", comment, got, want)
		}
	}
}
