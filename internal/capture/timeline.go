package capture

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"sort"
	"time"

	"github.com/weir/weir/internal/text/terminal"
)

// A Timeline merges captures by time, whatever the order of their names. A file is held
// open only while its time lasts, so a day of rotated files costs as little as one.
type Timeline struct {
	// inputs is sorted by next packet. firstTaken says that Next has returned that of the first.
	inputs     []*input
	firstTaken bool
	format     Format
	options    Options
	openFile   func(path string) (fs.File, error)
	warnings   []error

	readBytes, sizeBytes int64
	sizeUnknown          bool
}

// An input is one capture of a timeline.
type input struct {
	name     string
	position int
	// next is the time of the next packet. While reader is nil the file waits, closed.
	next   time.Time
	record *Record
	reader *Reader
	file   fs.File
}

// OpenTimeline checks that each path holds a capture. The path "-" stands for stdin,
// and the others are given to open.
func OpenTimeline(paths []string, stdin io.Reader, open func(path string) (fs.File, error), options Options) (*Timeline, error) {
	t := &Timeline{options: options, openFile: open}
	for position, path := range paths {
		if err := t.add(&input{name: path, position: position}, stdin); err != nil {
			t.Close()
			return nil, err
		}
	}
	sort.Slice(t.inputs, func(i, j int) bool { return t.inputs[i].before(t.inputs[j]) })
	return t, nil
}

// Repeatable reports whether the paths can be read a second time, as pipes cannot.
func Repeatable(paths []string) bool {
	return !slices.ContainsFunc(paths, func(path string) bool {
		file, err := os.Stat(path)
		return path == "-" || err != nil || !file.Mode().IsRegular()
	})
}

func (t *Timeline) add(in *input, stdin io.Reader) error {
	readBefore, regular := t.readBytes, false
	if in.name == "-" {
		in.name = "standard input"
		if err := t.start(in, stdin); err != nil {
			return err
		}
	} else {
		if err := t.open(in); err != nil {
			return err
		}
		if info, err := in.file.Stat(); err == nil && info.Mode().IsRegular() {
			regular = true
			t.sizeBytes += info.Size()
		}
	}
	t.sizeUnknown = t.sizeUnknown || !regular

	format := in.reader.Format()
	if in.position == 0 {
		t.format = format
	}
	t.format.NG = t.format.NG || format.NG || format.LinkType != t.format.LinkType
	t.format.Nanos = t.format.Nanos || format.Nanos

	more, err := t.advance(in)
	if !more {
		return err
	}
	t.inputs = append(t.inputs, in)
	if regular {
		in.close()
		t.readBytes = readBefore
	}
	return nil
}

func (t *Timeline) open(in *input) error {
	file, err := t.openFile(in.name)
	if err != nil {
		return err
	}
	in.file = file
	return t.start(in, file)
}

func (t *Timeline) start(in *input, source io.Reader) (err error) {
	in.reader, err = NewReader(countingReader{source, &t.readBytes}, t.options)
	if err != nil {
		in.close()
		return in.blame(err)
	}
	return nil
}

// advance reads an input's next packet, or closes the input.
func (t *Timeline) advance(in *input) (more bool, err error) {
	record, err := in.reader.Next()
	if err == nil {
		in.record, in.next = record, record.Time
		return true, nil
	}
	in.close()
	err = in.blame(err)
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		t.warnings = append(t.warnings, err)
	case !errors.Is(err, io.EOF):
		return false, err
	}
	return false, nil
}

// Next is like a Reader's, except that a cut-off file only adds to Warnings.
func (t *Timeline) Next() (*Record, error) {
	for len(t.inputs) > 0 {
		first := t.inputs[0]
		if first.reader == nil {
			if err := t.open(first); err != nil {
				return nil, err
			}
		} else if !t.firstTaken {
			t.firstTaken = true
			return first.record, nil
		}
		more, err := t.advance(first)
		if err != nil {
			return nil, err
		}
		switch rest := t.inputs[1:]; {
		case !more:
			t.inputs = rest
		case len(rest) == 0 || first.before(rest[0]):
			t.firstTaken = true
			return first.record, nil
		default:
			place := sort.Search(len(rest), func(i int) bool { return first.before(rest[i]) })
			copy(t.inputs, rest[:place])
			t.inputs[place] = first
		}
		t.firstTaken = false
	}
	return nil, io.EOF
}

// Format returns the format that keeps the link types and timestamps of all the captures.
func (t *Timeline) Format() Format { return t.format }

// Warnings tells of the captures that were found to be cut off.
func (t *Timeline) Warnings() []error { return slices.Clone(t.warnings) }

// Progress returns the bytes read and the bytes in all, which is 0 for a pipe.
func (t *Timeline) Progress() (readBytes, sizeBytes int64) {
	if t.sizeUnknown {
		return t.readBytes, 0
	}
	return t.readBytes, t.sizeBytes
}

// Close closes the files that are still open.
func (t *Timeline) Close() {
	for _, in := range t.inputs {
		in.close()
	}
	t.inputs = nil
}

// blame names the input, on one line whatever the name holds.
func (in *input) blame(err error) error { return fmt.Errorf("%s: %w", terminal.Escape(in.name), err) }

func (in *input) before(other *input) bool {
	order := in.next.Compare(other.next)
	return order < 0 || order == 0 && in.position < other.position
}

func (in *input) close() {
	if in.file != nil {
		_ = in.file.Close() // It was only read.
	}
	in.file, in.reader, in.record = nil, nil, nil
}

type countingReader struct {
	source io.Reader
	bytes  *int64
}

func (c countingReader) Read(p []byte) (int, error) {
	n, err := c.source.Read(p)
	*c.bytes += int64(n)
	return n, err
}
