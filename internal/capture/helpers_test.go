package capture

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"time"
)

// fields encodes numbers and bytes one after another.
func fields(order binary.ByteOrder, values ...any) []byte {
	var out []byte
	for _, value := range values {
		var err error
		out, err = binary.Append(out, order, value)
		if err != nil {
			panic(err)
		}
	}
	return out
}

func pcapHeader(order binary.ByteOrder, magic, link uint32) []byte {
	return fields(order, magic, uint16(2), uint16(4), uint64(0), uint32(2), link)
}

func pcapRecord(order binary.ByteOrder, seconds, fraction, length uint32, data string) []byte {
	return fields(order, seconds, fraction, uint32(len(data)), length, []byte(data))
}

func block(order binary.ByteOrder, kind uint32, values ...any) []byte {
	body := fields(order, values...)
	body = append(body, make([]byte, -len(body)&3)...)
	return fields(order, kind, uint32(len(body)+12), body, uint32(len(body)+12))
}

func section(order binary.ByteOrder) []byte {
	return block(order, 0x0a0d0d0a, uint32(0x1a2b3c4d), uint16(1), uint16(0), int64(-1))
}

func ngInterface(order binary.ByteOrder, link uint16, options ...any) []byte {
	return block(order, 1, link, uint16(0), uint32(0), fields(order, options...))
}

func ngOption(order binary.ByteOrder, code uint16, value byte) []byte {
	return fields(order, code, uint16(1), []byte{value, 0, 0, 0})
}

func ngPacket(order binary.ByteOrder, port uint32, ticks uint64, length uint32, data string) []byte {
	return block(order, 6, port, uint32(ticks>>32), uint32(ticks), uint32(len(data)), length, []byte(data))
}

func gzipped(data []byte) []byte {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write(data)
	_ = w.Close()
	return packed.Bytes()
}

// seen is a record in a form that compares and prints well.
type seen struct {
	nanos    int64
	linkType LinkType
	length   int
	data     string
}

func (s seen) record() *Record {
	record := &Record{LinkType: s.linkType}
	record.Time, record.Length, record.Data = time.Unix(0, s.nanos), s.length, []byte(s.data)
	return record
}

func drain(next func() (*Record, error)) ([]seen, error) {
	var all []seen
	for {
		record, err := next()
		if errors.Is(err, io.EOF) {
			return all, nil
		} else if err != nil {
			return all, err
		}
		all = append(all, seen{record.Time.UnixNano(), record.LinkType, record.Length, string(record.Data)})
	}
}

func readAll(parts ...[]byte) ([]seen, error) {
	r, err := NewReader(bytes.NewReader(slices.Concat(parts...)), Options{})
	if err != nil {
		return nil, err
	}
	return drain(r.Next)
}

func writeAll(format Format, records ...seen) ([]byte, error) {
	var file bytes.Buffer
	w := NewWriter(&file, format)
	for _, s := range records {
		if err := w.Write(s.record()); err != nil {
			return nil, err
		}
	}
	err := w.Flush()
	return file.Bytes(), err
}

var le, be binary.ByteOrder = binary.LittleEndian, binary.BigEndian
