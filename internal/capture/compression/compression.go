// Package compression lists the compressions that Wireshark writes: gzip, zstd and lz4.
// A reader knows them by their first bytes, and a writer by the end of the file's name.
package compression

import (
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// A Kind is one compression.
type Kind struct {
	name       string
	extensions []string
	magics     []string
	unpack     func(io.Reader) (io.Reader, error)
	// NewWriter returns a writer whose Close ends the stream and leaves out open.
	NewWriter func(out io.Writer) (io.WriteCloser, error)
}

// maxZstdWindowBytes is the most history that the zstd command keeps unless it is told to.
const maxZstdWindowBytes = 128 << 20

// With a concurrency of 1, zstd starts no goroutine, so a stream may be abandoned unclosed.
var kinds = []Kind{
	{
		name: "gzip", extensions: []string{".gz"}, magics: []string{"\x1f\x8b"},
		unpack:    func(in io.Reader) (io.Reader, error) { return gzip.NewReader(in) },
		NewWriter: func(out io.Writer) (io.WriteCloser, error) { return gzip.NewWriter(out), nil },
	},
	{
		// The second magic number is that of the skippable frame with which pzstd begins.
		name: "zstd", extensions: []string{".zst", ".zstd"}, magics: []string{"\x28\xb5\x2f\xfd", "\x50\x2a\x4d\x18"},
		unpack: func(in io.Reader) (io.Reader, error) {
			return zstd.NewReader(in, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindowBytes))
		},
		NewWriter: func(out io.Writer) (io.WriteCloser, error) {
			return zstd.NewWriter(out, zstd.WithEncoderConcurrency(1))
		},
	},
	{
		name: "lz4", extensions: []string{".lz4"}, magics: []string{"\x04\x22\x4d\x18"},
		unpack:    func(in io.Reader) (io.Reader, error) { return lz4.NewReader(in), nil },
		NewWriter: func(out io.Writer) (io.WriteCloser, error) { return lz4.NewWriter(out), nil },
	},
}

// OfData returns the compression of a stream that starts with these four or more bytes, or nil.
func OfData(start []byte) *Kind {
	for i, kind := range kinds {
		for _, magic := range kind.magics {
			if string(start[:len(magic)]) == magic {
				return &kinds[i]
			}
		}
	}
	return nil
}

// OfName returns the compression that a file's name asks for, or nil. It refuses a name that
// promises another compression, since a plain file under it would mislead.
func OfName(path string) (*Kind, error) {
	extension := strings.ToLower(filepath.Ext(path))
	for i, kind := range kinds {
		if slices.Contains(kind.extensions, extension) {
			return &kinds[i], nil
		}
	}
	if slices.Contains([]string{".xz", ".bz2", ".zip", ".7z", ".lzma", ".br"}, extension) {
		return nil, fmt.Errorf("weir does not compress to %s; end the name in .gz, .zst or .lz4", extension)
	}
	return nil, nil
}

// NewReader unpacks a stream. Its errors are io.EOF, io.ErrUnexpectedEOF for a stream that is
// cut off, those of packed itself, and one in plain words for data that cannot be unpacked.
func (k *Kind) NewReader(packed io.Reader) (io.Reader, error) {
	r := &reader{kind: k, packed: watchedReader{source: packed}}
	var err error
	r.unpacked, err = k.unpack(&r.packed)
	return r, r.explain(err)
}

type reader struct {
	kind     *Kind
	packed   watchedReader
	unpacked io.Reader
}

func (r *reader) Read(p []byte) (int, error) {
	n, err := r.unpacked.Read(p)
	return n, r.explain(err)
}

func (r *reader) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case r.packed.failure != nil:
		return r.packed.failure
	case errors.Is(err, io.ErrUnexpectedEOF):
		return io.ErrUnexpectedEOF
	case errors.Is(err, io.EOF):
		return io.EOF
	case errors.Is(err, zstd.ErrWindowSizeExceeded), errors.Is(err, zstd.ErrDecoderSizeExceeded):
		return fmt.Errorf("its zstd window is over %d MiB; unpack it first, with zstd -d --long=31", maxZstdWindowBytes>>20)
	}
	return fmt.Errorf("the capture is corrupt: its %s compression is damaged; copy it again", r.kind.name)
}

// A watchedReader remembers a failure to read, so that it is not taken for damaged data.
type watchedReader struct {
	source  io.Reader
	failure error
}

func (w *watchedReader) Read(p []byte) (int, error) {
	n, err := w.source.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		w.failure = err
	}
	return n, err
}
