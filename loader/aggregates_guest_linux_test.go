//go:build guest

package loader

import (
	"errors"
	"net/netip"
	"os/exec"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/policer"
)

// Only the guest has the modules for these.
func TestOtherAggregatesCountAsTheWireDoes(t *testing.T) {
	// Nothing loads FOU by itself.
	if output, err := exec.Command("modprobe", "fou").CombinedOutput(); err != nil {
		t.Fatalf("modprobe: %v: %s", err, output)
	}
	const ends4, ends6 = " local OWN4 remote OTHER4", " local OWN6 remote OTHER6"
	countAsTheWireDoes(t, map[string]carriage{
		"geneve": tunnel("geneve id 7 remote OTHER4", sendTCP),
		"gre":    tunnel("gre"+ends4, sendTCP),
		"gretap": tunnel("gretap key 7 csum"+ends4, sendTCP),
		"ipip":   tunnel("ipip"+ends4, sendTCP),
		"sit":    tunnel("sit"+ends4, sendTCP).ofIPv6(),
		"ip6tnl": tunnel("ip6tnl mode any"+ends6, sendTCP),
		"fou": {setup: []string{"fou add port 5555 ipproto 4", "link add inner type ipip" + ends4 + " encap fou encap-dport 5555"},
			send: sendTCP},
		"gue": {setup: []string{"fou add port 5556 gue", "link add inner type ipip" + ends4 + " encap gue encap-dport 5556"},
			send: sendTCP},
		"sctp": {send: sendSCTP},
	})
}

func sendSCTP(r *rig, to netip.Addr) { r.sendStream(to, unix.IPPROTO_SCTP) }

// Linux 6.1 drops these aggregates if the link takes one segment at a time, so the wire is worked out here.
func TestSCTPInUDPRepeatsBothHeaders(t *testing.T) {
	r := newRig(t, atIngress, testnet.Options{})
	// The first socket loads the module, which brings the settings.
	r.streamSocket(r.from, unix.AF_INET, unix.IPPROTO_SCTP)
	for _, end := range []*testnet.End{r.from, r.to} {
		r.check(errors.Join(end.Sysctl("sctp/udp_port", "9899"), end.Sysctl("sctp/encap_port", "9899")))
	}
	a, tap := r.attach(plenty), r.packetSocket(r.to.Namespace, testnet.Device, unix.ETH_P_IP)
	sendSCTP(r, r.to.Addr4)
	frames, err := tap.Drain()
	r.check(err)
	const ethernetBytes, headerBytes, fullBytes = 14, 20 + 8 + 12, 1460
	var want policer.Count
	for _, frame := range frames {
		// One message is under way at a time, so only an aggregate's last segment can be short.
		chunkBytes := uint64(len(frame) - ethernetBytes - headerBytes)
		segments := (chunkBytes + fullBytes - 1) / fullBytes
		want.Packets, want.Bytes = want.Packets+segments, want.Bytes+chunkBytes+segments*headerBytes
	}
	if want.Packets == uint64(len(frames)) {
		t.Fatal("SCTP sent no aggregate")
	}
	equal(r, "total", r.stats(a).Total, want)
}
