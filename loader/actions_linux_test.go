package loader

import (
	"errors"
	"net/netip"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/policer"
)

const firstOnly = "name: first, match: {proto: udp}, per: src, rate: 1/day, burst: 1, "

// The receiving stack checks the checksums: a packet with a wrong one would not arrive.
func TestExcessPacketsArriveRewritten(t *testing.T) {
	const ect0, ce, ef, af12 = 0b10, 0b11, 46 << 2, 12 << 2
	each(t, vethAndTun, testnet.Options{IPv6: true}, func(r *rig) {
		sink6 := r.receiver(r.to.Addr6, 9)
		for _, c := range []struct {
			action string
			sent   uint8
			want   []uint8
		}{
			{"dscp=af12", ef | ect0, []uint8{ef | ect0, af12 | ect0}},
			{"ecn", ef | ect0, []uint8{ef | ect0, ef | ce}},
			{"ecn", ef, []uint8{ef}},
			{"count", ef, []uint8{ef, ef}},
		} {
			r.check(r.attach(firstOnly + "action: " + c.action).Reset(""))
			v4, v6 := r.sender(heavy, 9), r.sender(heavy6, 9)
			r.check(errors.Join(
				v4.SetOption(unix.SOL_IP, unix.IP_TOS, int(c.sent)), v6.SetOption(unix.SOL_IPV6, unix.IPV6_TCLASS, int(c.sent)),
				v4.Send(2), v6.Send(2),
			))
			for family, sink := range map[string]*testnet.Receiver{"IPv4": r.sink, "IPv6": sink6} {
				var got []uint8
				r.check(sink.Each(func(d testnet.Datagram) { got = append(got, d.TOS) }))
				if !slices.Equal(got, c.want) {
					r.Errorf("%s, %s, sent %#x: got %#x, want %#x", c.action, family, c.sent, got, c.want)
				}
			}
		}
	})
}

func TestTheFirewallMarkReachesTheSocket(t *testing.T) {
	each(t, []place{atIngress, atClsactIngress, onTun[0]}, testnet.Options{}, func(r *rig) {
		r.attach(firstOnly + "action: mark=0x20")
		r.check(r.sender(heavy, 9).Send(2))
		got, err := r.sink.Drain()
		r.check(err)
		if len(got) != 2 || got[0].Mark != 0 || got[1].Mark != 0x20 {
			r.Errorf("got %+v, want marks 0 and 0x20", got)
		}
	})
}

func TestAMaskedMarkKeepsTheOtherBitsOnEgress(t *testing.T) {
	each(t, []place{atEgress, atClsactEgress}, testnet.Options{}, func(r *rig) {
		w := r.newWitness()
		w.onClsact(2)
		r.attach(firstOnly + "action: mark=0x20/0xf0")
		s := r.sender(heavy, 9)
		r.check(errors.Join(s.SetOption(unix.SOL_SOCKET, unix.SO_MARK, 0x1d1), s.Send(2)))
		equal(r, "mark of the last packet", w.seen().lastMark, 0x121)
	})
}

func TestMonitorCountsDropsAndPassesEverything(t *testing.T) {
	each(t, threeHooks, testnet.Options{}, func(r *rig) {
		a := r.attach(tenEach)
		r.check(a.Update(func(p *policer.Policy) error {
			p.Monitor = true
			return nil
		}))
		r.check(r.sender(heavy, 9).Send(25))
		equal(r, "packets through", r.arrived()[netip.MustParseAddr(heavy)], 25)
		equal(r, "dropped", r.stats(a).Dropped, packets(15, 100))
		info, err := a.Info()
		r.check(err)
		equal(r, "info", info, Info{testnet.Device, r.direction, r.hook, true})
	})
}
