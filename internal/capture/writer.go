package capture

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"

	"github.com/google/gopacket"
	"github.com/google/gopacket/pcapgo"
)

// snapBytes is the snap length that a pcap file declares: the largest that libpcap takes.
const snapBytes = 262144

// A Writer writes a capture. Flush it at the end.
type Writer struct {
	out    io.Writer
	format Format
	// pcapgo writes here. Its link types have 8 bits, so we fill in all 16 afterwards.
	staged bytes.Buffer
	pcap   *pcapgo.Writer
	ng     *pcapgo.NgWriter
	// interfaces holds the link type of each pcapng interface written so far.
	interfaces []LinkType
}

// NewWriter starts a capture. It writes nothing to out before Write or Flush.
func NewWriter(out io.Writer, format Format) *Writer {
	w := &Writer{out: out, format: format}
	if format.NG {
		return w
	}
	w.pcap = pcapgo.NewWriter(&w.staged)
	if format.Nanos {
		w.pcap = pcapgo.NewWriterNanos(&w.staged)
	}
	_ = w.pcap.WriteFileHeader(snapBytes, 0) // A bytes.Buffer does not fail.
	binary.LittleEndian.PutUint16(w.staged.Bytes()[pcapLinkTypeOffset:], uint16(format.LinkType))
	return w
}

// Write adds a packet, and does not keep it.
func (w *Writer) Write(record *Record) error {
	if err := w.stage(record); err != nil {
		return err
	}
	return w.spill()
}

func (w *Writer) stage(record *Record) error {
	info := gopacket.CaptureInfo{
		Timestamp:     record.Time,
		CaptureLength: len(record.Data),
		Length:        max(record.Length, len(record.Data)),
	}
	var err error
	switch {
	case w.format.NG:
		info.InterfaceIndex, err = w.interfaceFor(record.LinkType)
		if err == nil {
			err = w.ng.WritePacket(info, record.Data)
		}
	case record.LinkType == w.format.LinkType:
		err = w.pcap.WritePacket(info, record.Data)
	default:
		err = fmt.Errorf("a pcap file of link type %d cannot hold link type %d", w.format.LinkType, record.LinkType)
	}
	return err
}

// spill writes out what is staged, once that is much.
func (w *Writer) spill() (err error) {
	if w.staged.Len() >= windowBytes {
		_, err = w.staged.WriteTo(w.out)
	}
	return err
}

// Flush writes out all that is held back.
func (w *Writer) Flush() error {
	if w.format.NG {
		// libpcap refuses a file without an interface, even if it has no packets.
		if w.ng == nil {
			if _, err := w.interfaceFor(LinkTypeEthernet); err != nil {
				return err
			}
		}
		if err := w.ng.Flush(); err != nil {
			return err
		}
	}
	_, err := w.staged.WriteTo(w.out)
	return err
}

// interfaceFor returns the pcapng interface of a link type, which it adds if need be.
func (w *Writer) interfaceFor(linkType LinkType) (id int, err error) {
	for id, known := range w.interfaces {
		if known == linkType {
			return id, nil
		}
	}
	if w.ng == nil {
		options := pcapgo.NgWriterOptions{SectionInfo: pcapgo.NgSectionInfo{Application: "weir"}}
		w.ng, err = pcapgo.NewNgWriterInterface(&w.staged, pcapgo.NgInterface{}, options)
	} else {
		id, err = w.ng.AddInterface(pcapgo.NgInterface{})
	}
	if err != nil {
		return 0, err
	}
	if err := w.ng.Flush(); err != nil {
		return 0, err
	}
	// The new block comes last and ends with its length. The link type follows its header.
	staged := w.staged.Bytes()
	block := staged[len(staged)-int(binary.LittleEndian.Uint32(staged[len(staged)-4:])):]
	binary.LittleEndian.PutUint16(block[8:], uint16(linkType))
	w.interfaces = append(w.interfaces, linkType)
	return id, nil
}
