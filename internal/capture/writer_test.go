package capture

import (
	"bytes"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func TestPcapIsWrittenToTheByte(t *testing.T) {
	got, err := writeAll(Format{LinkType: 276, Nanos: true}, seen{3e9 + 4, 276, 1500, "abc"})
	want := fields(le, uint32(magicNanos), []uint16{2, 4}, []uint32{0, 0, 262144, 276, 3, 4, 3, 1500}, []byte("abc"))
	if err != nil || !bytes.Equal(got, want) {
		t.Errorf("got %x, %v; want %x", got, err, want)
	}
}

func TestWrittenFilesReadBack(t *testing.T) {
	for format, want := range map[Format][]seen{
		{LinkType: 12}:  {{1e9 + 1000, 12, 70, "a"}, {2e9, 12, 1e6, big}, {3e9, 12, 1, "b"}},
		{LinkType: 113}: nil,
		{NG: true}:      {{1, 276, 9, "a"}, {2, 1, 1e6, big}, {3, 276, 9, "b"}, {4, 228, 9, "c"}},
	} {
		file, err := writeAll(format, want...)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := readAll(file); err != nil || !slices.Equal(got, want) {
			t.Errorf("%+v: got %.9v, %v", format, got, err)
		}
	}
}

func TestPacketsSurviveEveryRefillOfTheWindow(t *testing.T) {
	var want []seen
	for i := range 6000 {
		want = append(want, seen{int64(i) * 1000, 1, 2000, strings.Repeat(strconv.Itoa(i), i%97)})
	}
	for _, format := range []Format{{LinkType: 1}, {NG: true}} {
		file, _ := writeAll(format, want...)
		if got, err := readAll(file); err != nil || !slices.Equal(got, want) {
			t.Errorf("%+v: %d packets differ from those written, %v", format, len(got), err)
		}
	}
}

func TestPcapRefusesASecondLinkType(t *testing.T) {
	if _, err := writeAll(Format{LinkType: 1}, seen{1, 113, 1, "a"}); err == nil {
		t.Error("no error")
	}
}
