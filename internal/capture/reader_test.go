package capture

import (
	"bytes"
	"errors"
	"io"
	"math"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/weir/weir/internal/packet"
)

var big = strings.Repeat("x", 3*windowBytes+1)

var goodFiles = map[string]struct {
	parts [][]byte
	want  []seen
}{
	"pcap in microseconds, past its own snap length": {
		[][]byte{pcapHeader(le, magicMicros, 1), pcapRecord(le, 1, 2, 900, "abc")},
		[]seen{{1e9 + 2000, 1, 900, "abc"}},
	},
	"big-endian pcap in nanoseconds, SLL2, after 2038": {
		[][]byte{pcapHeader(be, magicNanos, 276), pcapRecord(be, 4e9, 2, 3, "abc")},
		[]seen{{4e18 + 2, 276, 3, "abc"}},
	},
	"modified pcap": {
		[][]byte{pcapHeader(le, magicModified, 1), fields(le, []uint32{1, 0, 2, 2, 7, 7}, []byte("ab"))},
		[]seen{{1e9, 1, 2, "ab"}},
	},
	"pcap with frame check sequences": {
		[][]byte{pcapHeader(le, magicMicros, 0x24000001), pcapRecord(le, 1, 0, 6, "abFCS!"), pcapRecord(le, 1, 0, 64, "ab")},
		[]seen{{1e9, 1, 2, "ab"}, {1e9, 1, 60, "ab"}},
	},
	"a packet longer than the window": {
		[][]byte{pcapHeader(le, magicMicros, 1), pcapRecord(le, 1, 0, 1e6, big), pcapRecord(le, 2, 0, 1, "a")},
		[]seen{{1e9, 1, 1e6, big}, {2e9, 1, 1, "a"}},
	},
	"pcapng time resolutions and offset": {
		[][]byte{
			section(le), ngInterface(le, 1), ngInterface(le, 276, ngOption(le, 9, 12)), ngInterface(le, 101, ngOption(le, 9, 0x80|40)),
			ngInterface(le, 0, uint16(14), uint16(8), int64(-5), ngOption(le, 9, 0)),
			ngPacket(le, 0, 7, 1, "a"), ngPacket(le, 1, 3e12+5999, 1, "b"), ngPacket(le, 2, 3<<39, 1, "c"), ngPacket(le, 3, 9, 1, "d"),
		},
		[]seen{{7000, 1, 1, "a"}, {3e9 + 5, 276, 1, "b"}, {15e8, 101, 1, "c"}, {4e9, 0, 1, "d"}},
	},
	"pcapng sections of two byte orders, with an idle Bluetooth interface": {
		[][]byte{
			section(be), ngInterface(be, 1), ngInterface(be, 201), block(be, 0xbad, []byte("other")), ngPacket(be, 0, 1, 9, "a"),
			section(le), ngInterface(le, 113), ngPacket(le, 0, 2, 9, "b"),
		},
		[]seen{{1000, 1, 9, "a"}, {2000, 113, 9, "b"}},
	},
	"pcapng simple and obsolete packets": {
		[][]byte{
			section(le), block(le, 1, uint32(1), uint32(2)), block(le, 3, uint32(50), []byte("ab")),
			block(le, 2, []uint16{0, 9}, []uint32{0, 4, 1, 1}, []byte("c")), block(le, 3, uint32(1), []byte("d")),
		},
		[]seen{{0, 1, 50, "ab"}, {4000, 1, 1, "c"}, {4000, 1, 1, "d"}},
	},
	"pcapng from a broken clock": {
		[][]byte{section(le), ngInterface(le, 1), ngPacket(le, 0, 5, 1, "a"), ngPacket(le, 0, math.MaxUint64, 1, "b")},
		[]seen{{5000, 1, 1, "a"}, {5000, 1, 1, "b"}},
	},
	"pcapng with frame check sequences": {
		[][]byte{section(le), ngInterface(le, 1, ngOption(le, 13, 32)), ngPacket(le, 0, 0, 6, "abFCS!")},
		[]seen{{0, 1, 2, "ab"}},
	},
}

func TestGoodFiles(t *testing.T) {
	for name, c := range goodFiles {
		file := slices.Concat(c.parts...)
		for way, source := range map[string]io.Reader{
			"plain":          bytes.NewReader(file),
			"gzip":           bytes.NewReader(gzipped(file)),
			"byte by byte":   iotest.OneByteReader(bytes.NewReader(file)),
			"data with EOF":  iotest.DataErrReader(bytes.NewReader(gzipped(file))),
			"two gzip parts": bytes.NewReader(slices.Concat(gzipped(file[:30]), gzipped(file[30:]))),
		} {
			r, err := NewReader(source, Options{})
			if err != nil {
				t.Fatalf("%s, %s: %v", name, way, err)
			}
			if got, err := drain(r.Next); err != nil || !slices.Equal(got, c.want) {
				t.Errorf("%s, %s: got %.20v, %v; want %.20v", name, way, got, err, c.want)
			}
		}
	}
}

func TestEveryCutGivesTheWholePacketsAndSaysSo(t *testing.T) {
	for _, parts := range [][][]byte{
		{pcapHeader(le, magicMicros, 1), pcapRecord(le, 1, 0, 5, "first"), pcapRecord(le, 2, 0, 6, "second")},
		{slices.Concat(section(le), ngInterface(le, 1)), ngPacket(le, 0, 1, 5, "first"), ngPacket(le, 0, 2, 6, "second")},
	} {
		for whole, last := range parts[1:] {
			for cut := 1; cut < len(last); cut++ {
				got, err := readAll(slices.Concat(parts[:1+whole]...), last[:cut])
				var cutOff *CutOffError
				if len(got) != whole || !errors.As(err, &cutOff) || cutOff.Packets != uint64(whole) {
					t.Fatalf("%d bytes after packet %d: %d packets, %v", cut, whole, len(got), err)
				}
			}
		}
		packed := gzipped(slices.Concat(parts...))
		if got, err := readAll(packed[:len(packed)-3]); len(got) != 2 || !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("cut gzip trailer: %d packets, %v", len(got), err)
		}
	}
}

func badFiles() map[string][][]byte {
	pcap, ng := pcapHeader(le, magicMicros, 1), slices.Concat(section(le), ngInterface(le, 1))
	badChecksum := gzipped(pcap)
	badChecksum[len(badChecksum)-6]++
	return map[string][][]byte{
		"it is empty":                         {},
		"not a pcap or pcapng":                {[]byte("rules: []\n")},
		"ends inside its file header":         {pcap[:20]},
		"saved as UTF-16":                     {[]byte("\xff\xfe\xd4\x00\xc3\x00")},
		"after packet 1 another pcap file":    {pcap, pcapRecord(le, 1, 0, 1, "a"), pcap},
		"pcap version 3":                      {fields(le, uint32(magicMicros), uint16(3), make([]byte, 18))},
		"IEEE 802.11 with radiotap (127)":     {pcapHeader(le, magicMicros, 127)},
		"link type 257 is not supported":      {pcapHeader(le, magicMicros, 257)},
		"link type pflog (117)":               {section(le), ngInterface(le, 117), ngPacket(le, 0, 0, 1, "a")},
		"claims 4294967295 bytes, and the":    {pcap, fields(le, []uint32{1, 0, math.MaxUint32, math.MaxUint32})},
		"claims 4000000000 bytes of a 60":     {pcap, fields(le, []uint32{1, 0, 4e9, 60})},
		"editcap -r FILE good.pcapng 1-1":     {pcap, pcapRecord(le, 1, 0, 1, "a"), make([]byte, 4096)},
		"gzip compression is damaged":         {badChecksum},
		"no byte-order mark":                  {block(le, blockSection, make([]byte, 16))},
		"pcapng version 2":                    {block(le, blockSection, uint32(byteOrderMagic), uint32(2), int64(0))},
		"block claims 4000000000 bytes":       {ng, fields(le, []uint32{6, 4e9, 0})},
		"block claims 0 bytes":                {ng, make([]byte, 12)},
		"block claims 33 bytes":               {ng, fields(le, []uint32{6, 33, 0})},
		"block claims 16 bytes":               {ng, block(le, 6, uint32(0))},
		"16000000 bytes for a packet of 60":   {ng, fields(le, []uint32{6, 16e6, 0, 0, 0, 60, 60})},
		"12 bytes at its start and 16":        {ng, fields(le, []uint32{9, 12, 16})},
		"interface 1, which the file does no": {ng, ngPacket(le, 1, 0, 1, "a")},
		"interface 0, which the file does no": {ng, section(le), block(le, 3, uint32(1), []byte("a"))},
		"99 bytes in a block that holds 4":    {ng, block(le, 6, []uint32{0, 0, 0, 99, 99, 0})},
		"option claims 9 bytes":               {section(le), ngInterface(le, 1, uint16(2), uint16(9))},
		"units of 10^-64 s":                   {section(le), ngInterface(le, 1, ngOption(le, 9, 64))},
		"units of 2^-64 s":                    {section(le), ngInterface(le, 1, ngOption(le, 9, 0x80|64))},
		"over 65536 interfaces":               {ng, bytes.Repeat(ngInterface(le, 1), maxInterfaces)},
	}
}

func TestBadFilesAreRefusedInBoundedMemory(t *testing.T) {
	for want, parts := range badFiles() {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := readAll(parts...)
		runtime.ReadMemStats(&after)
		if err == nil || !strings.Contains(err.Error(), want) || errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("got %v, want %q", err, want)
		}
		if used := after.TotalAlloc - before.TotalAlloc; used > 2*maxBlockBytes {
			t.Errorf("%s: allocated %d bytes", want, used)
		}
	}
}

func TestAReadErrorIsNotTakenForTheEnd(t *testing.T) {
	broken := errors.New("disk on fire")
	r, err := NewReader(io.MultiReader(bytes.NewReader(pcapHeader(le, magicMicros, 1)), iotest.ErrReader(broken)), Options{})
	if err != nil {
		t.Fatal(err)
	}
	if _, err := r.Next(); !errors.Is(err, broken) {
		t.Errorf("got %v", err)
	}
}

func TestReadingDoesNotAllocate(t *testing.T) {
	records := slices.Repeat([]seen{{1e9, 1, 100, strings.Repeat("x", 100)}}, 5000)
	for _, format := range []Format{{LinkType: 1}, {NG: true}} {
		file, _ := writeAll(format, records...)
		r, _ := NewReader(bytes.NewReader(file), Options{})
		allocations := testing.AllocsPerRun(1, func() {
			for range 2400 {
				if _, err := r.Next(); err != nil {
					t.Fatal(err)
				}
			}
		})
		if allocations != 0 {
			t.Errorf("%+v: %v allocations", format, allocations)
		}
	}
}

// FuzzReader checks that whatever is read is within its limits and survives being written.
func FuzzReader(f *testing.F) {
	seed := func(parts [][]byte) {
		if file := slices.Concat(parts...); len(file) < 1000 {
			f.Add(file)
			f.Add(gzipped(file))
		}
	}
	for _, c := range goodFiles {
		seed(c.parts)
	}
	for _, parts := range badFiles() {
		seed(parts)
	}
	for _, file := range originFiles() {
		f.Add(file)
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		records, _ := readAll(file)
		for _, s := range records {
			if len(s.data) > s.length || s.length > packet.MaxLengthBytes || s.nanos < 0 {
				t.Fatalf("read %+v", s)
			}
		}
		written, err := writeAll(Format{NG: true}, records...)
		if err != nil {
			t.Fatal(err)
		}
		if again, err := readAll(written); err != nil || !slices.Equal(again, records) {
			t.Fatalf("wrote %v, read %v, %v", records, again, err)
		}
	})
}
