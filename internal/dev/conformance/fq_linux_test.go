//go:build guest

package conformance

import (
	"net/netip"
	"os/exec"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/loader"
)

// A busy machine only makes packets later, so the test holds them to their earliest times.
func TestDelaySpacesRealPacketsThroughFQ(t *testing.T) {
	const packets, gap = 6, 500 * ms
	pair := testnet.New(t, testnet.Options{})
	must(t, pair.Host.Run(exec.Command("tc", "qdisc", "replace", "dev", testnet.Device, "root", "fq")))
	p := rules(t, "per: src, rate: 2/s, burst: 6, algorithm: leaky-bucket, action: delay, max-flows: 16")
	must(t, pair.Host.Do(func() error {
		a, err := loader.Attach(testnet.Device, p, loader.Options{Direction: loader.Egress})
		if err != nil {
			return err
		}
		return a.Close()
	}))
	filters, err := pair.Host.Netlink.FilterList(pair.Host.Link, netlink.HANDLE_MIN_EGRESS)
	must(t, err)
	equal(t, "clsact filters", len(filters), 1)

	to := netip.AddrPortFrom(pair.Peer.Addr4, 9)
	receiver, err := pair.Peer.NewReceiver(to)
	must(t, err)
	defer receiver.Close()
	sender, err := pair.Host.NewSender(netip.AddrPortFrom(pair.Host.Addr4, 0), to)
	must(t, err)
	defer sender.Close()

	start := time.Now()
	must(t, sender.Send(packets))
	var arrivals []time.Duration
	for len(arrivals) < packets && time.Since(start) < time.Minute {
		must(t, receiver.Each(func(d testnet.Datagram) { arrivals = append(arrivals, d.Time.Sub(start)) }))
	}
	t.Log("arrivals:", arrivals)
	equal(t, "packets", len(arrivals), packets)
	for i, at := range arrivals {
		// fq may send a packet a little ahead of its time, to save a timer.
		if earliest := time.Duration(i)*gap - ms; at < earliest {
			t.Errorf("packet %d arrived after %v, want %v or later", i, at, earliest)
		}
	}
}
