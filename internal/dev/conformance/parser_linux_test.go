package conformance

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/weir/weir/internal/kernel/datapath"
	"github.com/weir/weir/internal/packet"
	"github.com/weir/weir/policer"
)

// sameParse returns a check that XDP and TC read from a packet what the Go parser reads.
func sameParse(t testing.TB) func(testing.TB, policer.Packet) {
	// The program leaves out what no rule asks for, so this policy asks for all of it, and marks.
	p := rules(t, "per: [src, dst, proto, sport, dport, vlan], rate: 1/day, burst: 1, max-flows: 16, action: dscp=ef",
		"match: {has-dscp: 1, syn: true, fragment: false, vlan: 1}, exempt: true")
	// What is read after parsing shows only in the rules that see the packet, so each sets a bit of the mark.
	for bit, match := range []string{
		"length: 0-99", "ttl: 64", "tcp-flags: '!syn'", "icmp-type: [0, 135]", "payload: '0:00'",
		"payload: ['3:00000000000000000000', '60:00']", "not: {payload: '9:00/0f', ttl: 1-254}",
	} {
		r := rules(t, fmt.Sprintf("per: all, rate: 1/day, burst: 1, start: empty, action: mark=%d/%[1]d, match: {%s}", 1<<bit, match)).Rules[0]
		r.Name = match
		p.Rules = append(p.Rules, r)
	}
	p.PassUnparsed = true
	twin := inGo.start(t, p).engine
	runners := []*datapath.Runner{newRunner(t, p, datapath.Target{XDP: true}), newRunner(t, p, datapath.Target{})}
	now := epoch
	return func(t testing.TB, p policer.Packet) {
		var want packet.Info
		packet.Parse(&want, packet.Frame{Data: p.Data, Length: p.Length, MTU: p.MTU, Link: packet.Link(p.Link)})
		// Neighbour discovery that came too often would lose its flag.
		now = now.Add(time.Second)
		p.Time = now
		decision, err := twin.Judge(p)
		must(t, err)
		_, err = twin.Judge(p)
		must(t, err)
		for i, r := range runners {
			got, err := r.Inspect(p)
			if err == nil && got.Decision.Mark != decision.Mark {
				err = fmt.Errorf("the matches give the mark %#b, and in Go %#b", got.Decision.Mark, decision.Mark)
			}
			if err == nil {
				// The second time it is over its rate, so Judge checks the rewritten bytes too.
				_, err = kernelEngine{r, i == 0}.Judge(p)
			}
			// The kernel is given other links' packets behind an Ethernet header.
			if p.Link != policer.LinkEthernet {
				got.Info.IPOffset = want.IPOffset
			}
			// A later fragment shows what it has taken from a first.
			if want.Flags&packet.Fragment != 0 && !want.Piece(p.Data).IsFirst {
				got.Info.SrcPort, got.Info.DstPort, got.Info.Proto = want.SrcPort, want.DstPort, want.Proto
			}
			if err != nil || got.Info != want {
				t.Fatalf("%s: %x, length %d, MTU %d, link %d: %v\n BPF: %+v\n  Go: %+v",
					engineNames[i+1], p.Data, p.Length, p.MTU, p.Link, err, got.Info, want)
			}
		}
	}
}

func parserSeeds(t testing.TB) []policer.Packet {
	seeds := readCapture(t, filepath.Join(testdata, "awkward.pcapng"))[:16]
	for _, f := range []frame{
		aggregate(0), {size: 28, padding: 18}, {vlans: []uint16{1, 2, 3, 4}, labels: 8, optionWords: 10, proto: tcp},
		{src: host6, pppoe: true, proto: sctp}, {src: host6, dst: "ff02::1", proto: icmpv6, icmpType: 135, hopLimit: 255},
		{src: host6, extensions: []uint8{hopByHop, routing, 60, 60, 60, 60, 60}, fragment: firstFragment},
		{link: policer.LinkIP}, {link: policer.LinkSLL}, {link: policer.LinkSLL2}, {link: policer.LinkNull}, {link: policer.LinkPPP},
	} {
		p, _ := f.build()
		seeds = append(seeds, p)
	}
	return slices.Concat(seeds, tunnelSeeds(), []policer.Packet{inSNAP, inCompressedPPP})
}

// Each seed is cut at every length, and has each byte replaced by values that mean something.
func TestParsersAgreeOnDamagedPackets(t *testing.T) {
	check, d := sameParse(t), newDraw(0, 0)
	for _, seed := range parserSeeds(t) {
		for i := 0; i < len(seed.Data); i += scaled(1, 7) {
			p := seed
			p.Data = seed.Data[:i]
			check(t, p)
			p.Length = 0
			check(t, p)
			for _, value := range []byte{0, 0xff, oneOf[byte](d, 0x45, 0x60, 0x81, 0x88, tcp, routing, fragmentHeader, icmpv6), byte(d.Uint32())} {
				p.Data, p.Length = append([]byte(nil), seed.Data...), seed.Length
				p.Data[i] = value
				check(t, p)
			}
		}
	}
}

func FuzzParsersAgree(f *testing.F) {
	check := sameParse(f)
	for _, p := range parserSeeds(f) {
		f.Add(p.Data, uint32(p.Length), uint16(p.MTU), uint8(p.Link))
	}
	f.Fuzz(func(t *testing.T, data []byte, length uint32, mtu uint16, link uint8) {
		check(t, policer.Packet{
			Time: epoch, Data: data, Length: int(length % (packet.MaxLengthBytes + 1)),
			MTU: int(mtu), Link: policer.Link(link) % (policer.LinkPPP + 1),
		})
	})
}
