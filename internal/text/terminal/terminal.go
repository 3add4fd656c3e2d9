// Package terminal keeps names that users chose, such as those of files and interfaces, from
// acting on the terminal that shows them.
package terminal

import (
	"fmt"
	"io"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"
)

// Escape returns text on one line, with control characters and bytes that are not UTF-8
// spelled out, like \x1b.
func Escape(text string) string { return escapeExcept(text, "") }

func escapeExcept(text, kept string) string {
	var out strings.Builder
	out.Grow(len(text))
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		switch {
		case r == utf8.RuneError && size == 1, r < ' ' && !strings.ContainsRune(kept, r):
			fmt.Fprintf(&out, `\x%02x`, text[0])
		case r > '~' && (unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)):
			// JSON leaves these characters raw, and reads this spelling as the same text.
			fmt.Fprintf(&out, `\u%04x`, r)
		default:
			out.WriteString(text[:size])
		}
		text = text[size:]
	}
	return out.String()
}

// NewWriter returns a writer that escapes as [Escape] does, but keeps line ends and tabs.
// It is for text that ends in a line end, and is safe for concurrent use.
func NewWriter(w io.Writer) io.Writer { return &writer{out: w} }

type writer struct {
	out   io.Writer
	mutex sync.Mutex
	// unfinished is the start of a character whose other bytes are yet to come.
	unfinished string
}

func (w *writer) Write(data []byte) (int, error) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	text := w.unfinished + string(data)
	end := len(text)
	for i := max(0, end-utf8.UTFMax); i < end; i++ {
		if !utf8.FullRuneInString(text[i:]) {
			end = i
		}
	}
	w.unfinished = strings.Clone(text[end:])
	if _, err := io.WriteString(w.out, escapeExcept(text[:end], "\n\t")); err != nil {
		return 0, err
	}
	return len(data), nil
}
