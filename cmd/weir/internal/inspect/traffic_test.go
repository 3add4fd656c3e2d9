package inspect

import (
	"encoding/binary"
	"math/rand/v2"
	"net/netip"
	"slices"
)

const (
	icmp, tcp, udp     = 1, 6, 17
	fin, syn, psh, ack = 0x01, 0x02, 0x08, 0x10
)

var server = netip.MustParseAddr("198.51.100.10")

// A wire describes one IP packet.
type wire struct {
	src, dst          netip.Addr
	proto, ttl, flags uint8
	sport, dport      uint16
	// place has IPv4's fragment bits and offset.
	place, id uint16
	payload   []byte
	// timestamps gives a TCP header the option that most stacks send.
	timestamps bool
}

func (w wire) bytes() []byte {
	words := func(values ...uint16) (b []byte) {
		b, _ = binary.Append(nil, binary.BigEndian, values)
		return b
	}
	var header []byte
	switch {
	case w.place&0x1fff != 0:
	case w.proto == udp:
		header = words(w.sport, w.dport, uint16(8+len(w.payload)), 0)
	case w.proto == tcp && w.timestamps:
		header = words(w.sport, w.dport, 0, 1, 0, 1, 8<<12|uint16(w.flags), 512, 0, 0, 0x0101, 0x080a, 0, 1, 0, 1)
	case w.proto == tcp:
		header = words(w.sport, w.dport, 0, 1, 0, 1, 5<<12|uint16(w.flags), 512, 0, 0)
	}
	size := uint16(len(header) + len(w.payload))
	if w.src.Is6() {
		return slices.Concat(words(0x6000, 0, size), []byte{w.proto, w.ttl}, w.src.AsSlice(), w.dst.AsSlice(), header, w.payload)
	}
	return slices.Concat(words(0x4500, 20+size, w.id, w.place),
		[]byte{w.ttl, w.proto, 0, 0}, w.src.AsSlice(), w.dst.AsSlice(), header, w.payload)
}

// A site draws what comes to a /24 with a server for DNS, HTTPS and QUIC, and a few other hosts.
type site struct{ *rand.Rand }

func newSite(seed uint64) site { return site{rand.New(rand.NewPCG(seed, 0))} }

func (s site) between(least, most int) int { return least + s.IntN(most-least+1) }

func (s site) noise(bytes int) []byte {
	b := make([]byte, bytes)
	for i := range b[:min(bytes, 136)] {
		b[i] = byte(s.Uint32())
	}
	return b
}

// spoofed has any source, and a TTL as honest clients have.
func (s site) spoofed(proto uint8, dport int) wire {
	return wire{
		src: netip.AddrFrom4([4]byte{byte(s.between(1, 223)), byte(s.Uint32()), byte(s.Uint32()), byte(s.Uint32())}), dst: server,
		proto: proto, sport: uint16(s.between(32768, 60999)), dport: uint16(dport),
		ttl: uint8([]int{64, 64, 128}[s.IntN(3)] - s.between(5, 20)),
	}
}

// client is one of 5,000 that are the same in every capture, and some send much more than others.
func (s site) client(proto uint8, dport int) wire {
	number := s.IntN(1 + s.IntN(5000))
	w := newSite(1000+uint64(number)).spoofed(proto, dport)
	w.sport, w.timestamps = uint16(s.between(32768, 60999)), number%5 != 0
	if number%7 == 0 && proto != icmp {
		w.src = netip.AddrFrom16([16]byte{0x20, 1, 0x0d, 0xb8, byte(number >> 8), byte(number), 15: 1})
		w.dst = netip.MustParseAddr("2001:db8:ffff::10")
	}
	return w
}

func (s site) query(label string) []byte {
	return slices.Concat(s.noise(2), []byte{1, 0, 0, 1, 0, 0, 0, 0, 0, 0, byte(len(label))},
		[]byte(label+"\x07example\x03com\x00\x00\x01\x00\x01"))
}

func (s site) label() string {
	label := make([]byte, s.between(2, 24))
	for i := range label {
		label[i] = byte(s.between('a', 'z'))
	}
	return string(label)
}

func (s site) honest() (w wire) {
	switch n := s.IntN(100); {
	case n < 35:
		w = s.client(udp, 53)
		w.payload = s.query(s.label())
	case n < 80:
		w = s.client(tcp, []int{443, 443, 443, 80}[s.IntN(4)])
		w.flags = []uint8{syn, ack, ack, ack, ack, ack | psh, ack | psh, ack | fin}[s.IntN(8)]
		if w.flags&psh != 0 {
			w.payload = append([]byte{0x17, 3, 3}, s.noise(s.between(30, 1400))...)
		}
	case n < 92:
		w = s.client(udp, 443)
		w.payload = s.noise([]int{s.between(30, 90), s.between(1200, 1350)}[s.IntN(2)])
	case n < 95:
		// These answer the server's own queries.
		w = s.client(udp, s.between(32768, 60999))
		w.sport, w.payload = 53, append(s.query(s.label()), s.noise(s.between(16, 400))...)
	case n < 99:
		w = s.client(tcp, 22)
		w.flags, w.payload = ack|psh, s.noise(s.between(36, 200))
		if w.dst.Is4() {
			w.dst = netip.AddrFrom4([4]byte{198, 51, 100, byte(s.between(20, 30))})
		}
	default:
		w = s.client(icmp, 0)
		w.payload = append([]byte{8, 0}, s.noise(62)...)
	}
	return w
}

// reflected is an answer of a DNS server, in fragments if it is long.
func (s site) reflected(answerBytes int) []wire {
	w := newSite(uint64(9000+s.IntN(2000))).spoofed(udp, s.between(1024, 65535))
	w.sport = 53
	return s.fragmented(w, answerBytes)
}

func (s site) fragmented(w wire, payloadBytes int) (fragments []wire) {
	w.id = uint16(s.Uint32())
	for offset := 0; offset < 8+payloadBytes; offset += 1480 {
		w.place, w.payload = uint16(offset/8), s.noise(min(1480, 8+payloadBytes-offset))
		if offset == 0 {
			w.payload = w.payload[8:]
		}
		if offset+1480 < 8+payloadBytes {
			w.place |= 0x2000
		}
		fragments = append(fragments, w)
	}
	return fragments
}

var floods = map[string]func(s site) []wire{
	"fixed length": func(s site) []wire {
		w := s.spoofed(udp, 53)
		w.payload = s.noise(484)
		return []wire{w}
	},
	"fixed payload": func(s site) []wire {
		w := s.spoofed(udp, 53)
		w.payload = s.query("xq7" + s.label())
		return []wire{w}
	},
	"reflection with fragments": func(s site) []wire { return s.reflected(s.between(1600, 4000)) },
	"ACK": func(s site) []wire {
		w := s.spoofed(tcp, 443)
		w.flags, w.ttl = ack, uint8(s.between(230, 250))
		return []wire{w}
	},
	"ACK with data": func(s site) []wire {
		w := s.spoofed(tcp, 443)
		w.flags, w.payload = ack, s.noise(s.between(100, 1400))
		return []wire{w}
	},
	"spread over a /24": func(s site) []wire {
		w := s.spoofed(udp, s.between(1024, 65535))
		w.dst, w.payload = netip.AddrFrom4([4]byte{198, 51, 100, byte(s.Uint32())}), s.noise(s.between(20, 1400))
		return []wire{w}
	},
}
