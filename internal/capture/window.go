package capture

import (
	"encoding/binary"
	"errors"
	"io"
	"math/bits"
)

// windowBytes makes reads few, and still fits a core's cache.
const windowBytes = 128 << 10

// A window shows the next bytes of a stream in place. Unlike a bufio.Reader it grows for
// the rare long record, so it need not be as large as the longest one possible.
type window struct {
	source io.Reader
	buffer []byte
	unread []byte
	err    error
	// pinned says that bytes already taken are still in use, so the buffer must not be refilled.
	pinned bool
}

var errPinned = errors.New("the window is pinned")

// need makes unread at least n bytes long. It returns io.EOF only if no byte is left.
func (w *window) need(n int) error {
	if len(w.unread) >= n {
		return nil
	}
	return w.fill(n)
}

func (w *window) fill(n int) error {
	if w.pinned {
		return errPinned
	}
	if n > len(w.buffer) {
		w.buffer = make([]byte, max(windowBytes, 1<<bits.Len(uint(n-1))))
	}
	filled := copy(w.buffer, w.unread)
	for filled < n && w.err == nil {
		var got int
		got, w.err = w.source.Read(w.buffer[filled:])
		filled += got
	}
	w.unread = w.buffer[:filled]
	switch {
	case filled >= n:
		return nil
	case filled > 0 && errors.Is(w.err, io.EOF):
		return io.ErrUnexpectedEOF
	}
	return w.err
}

// take consumes n bytes that need has provided.
func (w *window) take(n int) []byte {
	taken := w.unread[:n]
	w.unread = w.unread[n:]
	return taken
}

// A byteOrder does the work of binary.ByteOrder without a call through an interface.
type byteOrder bool

const (
	littleEndian byteOrder = false
	bigEndian    byteOrder = true
)

func (o byteOrder) uint16(b []byte) uint16 {
	if o == bigEndian {
		return binary.BigEndian.Uint16(b)
	}
	return binary.LittleEndian.Uint16(b)
}

func (o byteOrder) uint32(b []byte) uint32 {
	if o == bigEndian {
		return binary.BigEndian.Uint32(b)
	}
	return binary.LittleEndian.Uint32(b)
}

func (o byteOrder) uint64(b []byte) uint64 {
	if o == bigEndian {
		return binary.BigEndian.Uint64(b)
	}
	return binary.LittleEndian.Uint64(b)
}
