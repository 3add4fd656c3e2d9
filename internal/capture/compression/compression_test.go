package compression

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

var text = []byte(strings.Repeat("a capture of sorts ", 20))

func eachKind(t *testing.T, test func(t *testing.T, packed []byte)) {
	for _, name := range []string{"a.GZ", "a.pcap.zst", "a.lz4"} {
		t.Run(name, func(t *testing.T) {
			var packed bytes.Buffer
			kind, _ := OfName(name)
			w, err := kind.NewWriter(&packed)
			if err != nil {
				t.Fatal(err)
			}
			if _, err := w.Write(text); err != nil || w.Close() != nil || OfData(packed.Bytes()) != kind {
				t.Fatalf("wrote %x, %v", &packed, err)
			}
			test(t, packed.Bytes())
		})
	}
}

func unpack(start []byte, rest ...io.Reader) ([]byte, error) {
	r, err := OfData(start).NewReader(io.MultiReader(append([]io.Reader{bytes.NewReader(start)}, rest...)...))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(r)
}

func TestJoinedStreamsAreReadWhole(t *testing.T) {
	eachKind(t, func(t *testing.T, packed []byte) {
		if got, err := unpack(slices.Concat(packed, packed)); err != nil || !bytes.Equal(got, slices.Concat(text, text)) {
			t.Errorf("got %q, %v", got, err)
		}
	})
}

func TestNoCutPassesForTheEnd(t *testing.T) {
	eachKind(t, func(t *testing.T, packed []byte) {
		for cut := 4; cut < len(packed); cut++ {
			if got, err := unpack(packed[:cut]); !errors.Is(err, io.ErrUnexpectedEOF) {
				t.Errorf("%d of %d bytes gave %d, %v", cut, len(packed), len(got), err)
			}
		}
	})
}

func TestDamageIsToldFromAFailureToRead(t *testing.T) {
	eachKind(t, func(t *testing.T, packed []byte) {
		broken := errors.New("disk on fire")
		if _, err := unpack(packed[:20], iotest.ErrReader(broken)); !errors.Is(err, broken) {
			t.Errorf("got %v", err)
		}
		packed[len(packed)-1]++
		if _, err := unpack(packed); err == nil || !strings.Contains(err.Error(), "compression is damaged") {
			t.Errorf("got %v", err)
		}
	})
}

func TestAHugeZstdWindowIsRefused(t *testing.T) {
	if _, err := unpack([]byte("\x28\xb5\x2f\xfd\x00\xa8\x01\x00\x00")); err == nil || !strings.Contains(err.Error(), "over 128 MiB") {
		t.Errorf("got %v", err)
	}
}
