// Package textfile reads a policy and the files that it names, within bounds on their size and on
// the wait for a pipe.
package textfile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/weir/weir/internal/fifo"
	"github.com/weir/weir/internal/input"
	"github.com/weir/weir/internal/input/quantity"
)

// MaxBytes is how much one Reader reads in all.
const MaxBytes = 512 << 20

// A Reader reads the files of one policy.
type Reader struct {
	// Open opens a file. Tests replace it.
	Open func(path string) (fs.File, error)
	// Paths has every file asked for, read or not.
	Paths []string

	pipeSilence time.Duration
	bytesRead   int64
}

// NewReader returns a Reader that tells of a pipe that keeps it waiting.
func NewReader(notes input.Notes) *Reader {
	rd := &Reader{pipeSilence: time.Minute}
	rd.Open = func(path string) (fs.File, error) {
		return fifo.Wait{NoteAfter: min(time.Second, rd.pipeSilence/2), Limit: rd.pipeSilence, Note: func() {
			notes.Printf("waiting up to %s for a program to write to the pipe %s",
				quantity.FormatDuration(rd.pipeSilence), input.Quote(path))
		}}.Open(path)
	}
	return rd
}

// ErrTooLarge refuses what is past MaxBytes.
var ErrTooLarge = input.Errorf("a policy and its files hold at most %d MiB together", MaxBytes>>20)

// Read returns a file's text, as Decode gives it.
func (rd *Reader) Read(path string) (string, error) {
	if !slices.Contains(rd.Paths, path) {
		rd.Paths = append(rd.Paths, path)
	}
	text, err := rd.openAndDecode(path)
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		err = cause.Err
	}
	if errors.Is(err, fifo.ErrSilent) {
		err = fmt.Errorf("it is a pipe, and nothing was written to it for %s: start its writer, or save the text in a file",
			quantity.FormatDuration(rd.pipeSilence))
	}
	if err != nil {
		return "", input.Errorf("cannot read %s: %w", input.Quote(path), err)
	}
	return text, nil
}

func (rd *Reader) openAndDecode(path string) (string, error) {
	file, err := rd.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return "", err
	}
	return rd.Decode(file, info.Size())
}

// Decode turns UTF-8, or UTF-16 with a byte order mark, into text whose lines end in \n.
// The size is zero for a pipe. Knowing it saves copying a large text as it grows.
func (rd *Reader) Decode(source io.Reader, sizeBytes int64) (string, error) {
	room := MaxBytes - rd.bytesRead
	if sizeBytes > room {
		return "", ErrTooLarge
	}
	var text plainText
	text.Grow(int(sizeBytes))
	limited := &io.LimitedReader{R: source, N: room + 1}
	if _, err := io.Copy(&text, transform.NewReader(limited, unicode.BOMOverride(unicode.UTF8.NewDecoder()))); err != nil {
		return "", err
	}
	rd.bytesRead += room + 1 - limited.N
	if rd.bytesRead > MaxBytes {
		return "", ErrTooLarge
	}
	return strings.ReplaceAll(strings.ReplaceAll(text.String(), "\r\n", "\n"), "\r", "\n"), nil
}

// plainText refuses a binary file, such as a capture, at its first zero byte.
type plainText struct{ strings.Builder }

func (t *plainText) Write(data []byte) (int, error) {
	if slices.Contains(data, 0) {
		return 0, input.Errorf("this is not plain text: save it as UTF-8 text (from a spreadsheet, as CSV)")
	}
	return t.Builder.Write(data)
}
