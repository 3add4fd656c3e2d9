package capture

import (
	"errors"
	"fmt"
	"io"

	"github.com/weir/weir/internal/packet"
	"github.com/weir/weir/internal/text/figures"
)

// A CutOffError says that a capture ends inside a record. It is an io.ErrUnexpectedEOF.
type CutOffError struct {
	// Packets counts the whole packets before the cut.
	Packets uint64
}

func (e *CutOffError) Error() string {
	return "the capture is cut off after " + figures.Counted(e.Packets, "whole packet")
}

func (e *CutOffError) Unwrap() error { return io.ErrUnexpectedEOF }

var errCorrupt = errors.New("the capture is corrupt")

func corruptf(format string, args ...any) error {
	return fmt.Errorf("%w: %s", errCorrupt, fmt.Sprintf(format, args...))
}

func checkLengths(captured, length uint32) error {
	if captured <= length && length <= packet.MaxLengthBytes {
		return nil
	}
	if length > packet.MaxLengthBytes {
		return corruptf("a packet claims %d bytes, and the limit is %d", length, packet.MaxLengthBytes)
	}
	return corruptf("a record claims %d bytes of a %d-byte packet", captured, length)
}

// explain adds to an error where it happened and what to do.
func (r *Reader) explain(err error) error {
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return &CutOffError{Packets: r.packets}
	case errors.Is(err, errCorrupt) && r.packets == 0:
		return fmt.Errorf("%w; capture or copy it again", err)
	case errors.Is(err, errCorrupt):
		return fmt.Errorf("after packet %d %w; keep the good part with: editcap -r FILE good.pcapng 1-%[1]d", r.packets, err)
	}
	return err
}
