//go:build guest && datapath

package conformance

import (
	"net/netip"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/testnet"
	"github.com/weir/weir/loader"
	"github.com/weir/weir/policer"
)

// These tests need what only the guest of make test-kernels is sure to have: fq, and no tcx.

func attach(t *testing.T, host testnet.End, p *policer.Policy, d loader.Direction) (a *loader.Attachment) {
	t.Helper()
	must(t, host.Do(func() (err error) {
		a, err = loader.Attach(testnet.Device, p, loader.Options{Direction: d, Hook: loader.TC})
		return err
	}))
	t.Cleanup(func() { must(t, a.Close()) })
	return a
}

func tc(t *testing.T, in testnet.End, args string) string {
	t.Helper()
	var out strings.Builder
	cmd := exec.Command("tc", strings.Fields(args)...)
	cmd.Stdout, cmd.Stderr = &out, &out
	if err := in.Run(cmd); err != nil {
		t.Fatalf("tc %s: %v: %s", args, err, &out)
	}
	return out.String()
}

// sockets returns a sender and a receiver that last as long as the test.
func sockets(t *testing.T, from, to testnet.End) (*testnet.Sender, *testnet.Receiver) {
	t.Helper()
	at := netip.AddrPortFrom(to.Addr4, 9000)
	receiver, err := to.NewReceiver(at)
	must(t, err)
	t.Cleanup(receiver.Close)
	sender, err := from.NewSender(netip.AddrPortFrom(from.Addr4, 9000), at)
	must(t, err)
	t.Cleanup(sender.Close)
	return sender, receiver
}

func TestClsactPolicesWhereThereIsNoTCX(t *testing.T) {
	for _, direction := range []loader.Direction{loader.Ingress, loader.Egress} {
		t.Run(direction.String(), func(t *testing.T) {
			pair := testnet.New(t, testnet.Options{})
			from, to := pair.Peer, pair.Host
			if direction == loader.Egress {
				from, to = to, from
			}
			sender, receiver := sockets(t, from, to)
			want := func(filters, received int) {
				t.Helper()
				listed := tc(t, pair.Host, "filter show dev eth0 "+direction.String())
				equal(t, "filters in\n"+listed, strings.Count(listed, "direct-action"), filters)
				must(t, sender.Send(20))
				got, err := receiver.Drain()
				must(t, err)
				equal(t, "received", len(got), received)
			}
			a := attach(t, pair.Host, rules(t, "per: src, rate: 1/day, burst: 7"), direction)
			want(1, 7)
			must(t, a.Detach())
			want(0, 20)
		})
	}
}

func TestDelaySpacesRealPacketsThroughFQ(t *testing.T) {
	// The emulator is slow and uneven, so the gap is long, and only an early packet is a fault
	// outright. A late one must still come before the next one's turn.
	const gap, sent = 500 * ms, 8
	for keys, turns := range map[string][]time.Duration{
		"burst: 5, algorithm: leaky-bucket": {0, 1, 2, 3, 4},
		"burst: 2, max-delay: 1500ms":       {0, 0, 1, 2, 3},
	} {
		t.Run(keys, func(t *testing.T) {
			pair := testnet.New(t, testnet.Options{})
			tc(t, pair.Host, "qdisc replace dev eth0 root fq")
			a := attach(t, pair.Host, rules(t, "per: flow, rate: 2/s, action: delay, "+keys), loader.Egress)
			sender, receiver := sockets(t, pair.Host, pair.Peer)

			start := time.Now()
			must(t, sender.Send(sent))
			time.Sleep(6 * gap)
			got, err := receiver.Drain()
			must(t, err)
			equal(t, "received", len(got), len(turns))
			for i, turn := range turns {
				if after := got[i].Time.Sub(start); after < turn*gap-ms || after >= (turn+1)*gap {
					t.Errorf("packet %d came after %v, want %v", i+1, after, turn*gap)
				}
			}
			stats, err := a.Stats()
			must(t, err)
			equal(t, "dropped", stats.Dropped.Packets, uint64(sent-len(turns)))
		})
	}
}
