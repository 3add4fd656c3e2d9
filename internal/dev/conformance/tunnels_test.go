package conformance

import (
	"maps"
	"slices"
	"testing"

	"github.com/weir/weir/policer"
)

// A tunnelled frame is an aggregate of 10 full segments in a tunnel, as a capture shows it.
type tunnelled struct {
	outer  frame
	header []byte
	inner  frame
}

const tunnelMTU, tunnelSegments = 1500, 10

func tunnels() map[string]tunnelled {
	const ipip, ipv6 = 4, 41
	vxlan := words(0x0800, 0, 0, 0x0700)
	bridged, routed, routed6 := frame{proto: tcp, tcpOptionWords: 3}, frame{proto: tcp, link: policer.LinkIP}, frame{proto: tcp, link: policer.LinkIP, src: host6}
	return map[string]tunnelled{
		"VXLAN":                       {frame{}, vxlan, bridged},
		"VXLAN with a tag, in IPv6":   {frame{src: host6}, vxlan, frame{proto: tcp, vlans: []uint16{7}, src: host6}},
		"VXLAN with UDP":              {frame{}, vxlan, frame{}},
		"VXLAN with SCTP":             {frame{}, vxlan, frame{proto: sctp}},
		"VXLAN with a group policy":   {frame{}, words(0x8800, 0x6558, 0, 0x0700), bridged},
		"VXLAN-GPE":                   {frame{}, words(0x0c00, 1, 0, 0x0700), routed},
		"VXLAN-GPE with IPv6":         {frame{}, words(0x0c00, 2, 0, 0x0700), routed6},
		"Geneve":                      {frame{}, words(0, 0x6558, 0, 0x0700), bridged},
		"Geneve with 8 words":         {frame{}, append(words(0x0800, 0x0800, 0, 0x0700), make([]byte, 32)...), routed},
		"FOU":                         {frame{}, nil, routed6},
		"GUE":                         {frame{}, words(ipip, 0), routed},
		"GRE":                         {frame{proto: gre}, words(0, 0x0800), routed},
		"GRE with checksum and key":   {frame{proto: gre}, words(0xa000, 0x6558, 0, 0, 0, 7), bridged},
		"IPIP":                        {frame{proto: ipip}, nil, routed},
		"SIT":                         {frame{proto: ipv6}, nil, routed6},
		"IPv6 with an option in IPv6": {frame{proto: ipv6, src: host6, extensions: []uint8{destinationOpt}}, nil, routed6},
	}
}

// build returns the headers of an aggregate of so many full segments, with its whole length.
func (u tunnelled) build(segments int) policer.Packet {
	const ethernetBytes = 14
	// A size of 1 grows to hold the headers and no more.
	u.outer.size, u.inner.size = 1, 1
	outer, _ := u.outer.build()
	inner, innerFacts := u.inner.build()
	outerBytes := len(outer.Data)
	if u.outer.proto != 0 {
		// The tunnel's header takes the place of the builder's stand-in for a transport header.
		outerBytes -= len(u.outer.transportHeader())
	}
	headerBytes := outerBytes - ethernetBytes + len(u.header) + len(inner.Data)
	payloadBytes := segments * (tunnelMTU - headerBytes)

	u.outer.size, u.inner.size = headerBytes+payloadBytes, int(innerFacts.Size.Bytes)+payloadBytes
	p, _ := u.outer.build()
	sized, _ := u.inner.build()
	p.Data, p.MTU = slices.Concat(p.Data[:outerBytes], u.header, sized.Data[:len(inner.Data)]), tunnelMTU
	return p
}

func tunnelSeeds() (seeds []policer.Packet) {
	all := tunnels()
	for _, name := range slices.Sorted(maps.Keys(all)) {
		seeds = append(seeds, all[name].build(tunnelSegments))
	}
	return seeds
}

func TestEachSegmentInATunnelRepeatsTheInnerHeaders(t *testing.T) {
	onEveryEngine(t, rules(t, "per: all, rate: 1tbit"), func(t *testing.T, s *subject) {
		s.withoutOracle()
		for name, u := range tunnels() {
			// The last is BIG TCP, whose headers state no length.
			for _, segments := range []int{1, tunnelSegments, 100} {
				decision, err := s.engine.Judge(u.build(segments))
				if want := (policer.Count{Packets: uint64(segments), Bytes: uint64(segments * tunnelMTU)}); err != nil || decision.Size != want {
					t.Errorf("%s: got %+v, %v; want %+v", name, decision.Size, err, want)
				}
			}
		}
	})
}

func TestATrainOfTunnelDatagramsRepeatsOnlyTheOuterHeaders(t *testing.T) {
	onEveryEngine(t, rules(t, "per: all, rate: 1tbit"), func(t *testing.T, s *subject) {
		s.withoutOracle()
		train := tunnels()["VXLAN"].build(1)
		train.Length += 9 * (tunnelMTU - 28)
		decision, err := s.engine.Judge(train)
		if want := (policer.Count{Packets: 10, Bytes: 10 * tunnelMTU}); err != nil || decision.Size != want {
			t.Errorf("got %+v, %v; want %+v", decision.Size, err, want)
		}
	})
}
