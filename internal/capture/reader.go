// Package capture reads and writes pcap and pcapng files.
//
// Writing is pcapgo's. Reading is ours, because pcapgo's readers keep only 8 bits of the
// link type (tcpdump -i any writes 276), can take a cut-off file for a whole one and copy
// every packet, and because its pcapng reader allocates whatever length a block claims and
// divides by zero on a bad time resolution. The tests hold our readers to pcapgo and tshark.
package capture

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"time"

	"github.com/weir/weir/policer"
)

// MaxPacketBytes is the longest frame that the engines take. BIG TCP stays far below it.
const MaxPacketBytes = 4 << 20

// A Record is a captured packet.
type Record struct {
	policer.Packet
	// LinkType is the file's own number for the link header, which Link does not keep.
	LinkType LinkType
	// Untimed says that the file holds no time from 1970 to 2106 for the packet,
	// so it has that of the one before.
	Untimed bool
}

// A Format is what a Writer must know before the first packet.
type Format struct {
	// NG selects pcapng, which holds any link types and nanoseconds.
	NG bool
	// Nanos and LinkType describe a pcap file.
	Nanos    bool
	LinkType LinkType
}

// A Reader reads one capture, in memory that does not grow with the file.
type Reader struct {
	in      window
	order   byteOrder
	format  Format
	record  Record
	packets uint64

	// recordHeaderBytes and only describe a pcap file, and ports the current pcapng section.
	recordHeaderBytes int
	only              port
	ports             []port
}

var (
	errEmpty   = errors.New("it is empty, not a capture; check the command that wrote it")
	errUnknown = errors.New("it is not a pcap or pcapng capture; convert another format with editcap, " +
		"and unpack anything but gzip first")
	errNoHeader = errors.New("it ends inside its file header, before any packet; capture or copy it again")
)

// NewReader reads the header of a pcap or pcapng file, which may be compressed with gzip.
func NewReader(source io.Reader) (*Reader, error) {
	r := &Reader{in: window{source: source}}
	r.record.Time = time.Unix(0, 0)
	err := r.readHeader()
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return nil, errNoHeader
	case errors.Is(err, io.EOF):
		return nil, errEmpty
	case err != nil:
		return nil, err
	}
	return r, nil
}

func (r *Reader) readHeader() error {
	if err := r.in.need(4); err != nil {
		return err
	}
	if bytes.HasPrefix(r.in.unread, []byte{0x1f, 0x8b}) {
		unpacked, err := gzip.NewReader(io.MultiReader(bytes.NewReader(r.in.unread), r.in.source))
		if err != nil {
			return err
		}
		r.in = window{source: unpacked}
		if err := r.in.need(4); err != nil {
			return err
		}
	}
	if littleEndian.uint32(r.in.unread) != blockSection {
		return r.readPcapHeader()
	}
	r.format.NG = true
	_, err := r.readBlock()
	return err
}

// Format returns the format that keeps this capture's link types and timestamps.
func (r *Reader) Format() Format { return r.format }

// Next returns the next packet, which the caller may change and which is good until the
// next call. At the end the error is io.EOF, or a *CutOffError inside a record.
func (r *Reader) Next() (*Record, error) {
	var err error
	if r.format.NG {
		err = r.readNGPacket()
	} else {
		err = r.readPcapPacket()
	}
	if err != nil {
		return nil, r.explain(err)
	}
	r.packets++
	return &r.record, nil
}

// setPacket fills in the record but for its time, once checkLengths has passed the lengths.
func (r *Reader) setPacket(from *port, data []byte, length int) {
	// A frame check sequence is no part of what a kernel receives.
	if from.fcsBytes > 0 && length > from.fcsBytes {
		length -= from.fcsBytes
		data = data[:min(len(data), length)]
	}
	record := &r.record
	record.Data, record.Length = data[:len(data):len(data)], length
	record.Link, record.LinkType = from.link, from.linkType
}
