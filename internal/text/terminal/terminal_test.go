package terminal

import (
	"strings"
	"testing"
)

func TestEscape(t *testing.T) {
	for text, want := range map[string]string{
		"eth0 Müller 👨\u200d💻": "eth0 Müller 👨\u200d💻",
		"a\x1b[2J\n":           `a\x1b[2J\x0a`,
		"\x9b\u009b\x7f\u202e": `\x9b\u009b\u007f\u202e`,
	} {
		if got := Escape(text); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func TestWriterKeepsLinesAndCharactersThatWritesSplit(t *testing.T) {
	var out strings.Builder
	w := NewWriter(&out)
	for _, b := range []byte("ü\t💻\x1b\xf0\x9f\r\n") {
		if n, err := w.Write([]byte{b}); n != 1 || err != nil {
			t.Fatal(n, err)
		}
	}
	if want := "ü\t💻" + `\x1b\xf0\x9f\x0d` + "\n"; out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}
