package main_test

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/loader"
)

// A box is a host with a bridge between two others.
type box struct {
	*host
	line *testnet.Line
}

func newBox(t *testing.T) box {
	testnet.RequirePrograms(t, "ip")
	line := testnet.NewLine(t)
	t.Parallel()
	h := &host{Pair: &testnet.Pair{Host: line.Box, Peer: line.Home}, t: t, dir: t.TempDir(), env: []string{"NOTIFY_SOCKET="}}
	h.save("p.yaml", "rules: [{name: all, per: src, rate: 1000000pps, max-flows: 64}]")
	return box{h, line}
}

type cutThroughStatus struct {
	*loader.CutThroughStats
	Warnings []loader.Warning
}

func (b box) lan() cutThroughStatus {
	b.t.Helper()
	var all []cutThroughStatus
	b.must(json.Unmarshal([]byte(b.sh("weir status lan --json")), &all))
	return all[0]
}

// delivers sends ten packets from home, which must all arrive.
func (b box) delivers(to *testnet.End) {
	b.t.Helper()
	at := netip.AddrPortFrom(to.Addr4, 9)
	receiver, err := to.NewReceiver(at)
	b.must(err)
	defer receiver.Close()
	sender, err := b.line.Home.NewSender(netip.AddrPortFrom(b.line.Home.Addr4, 0), at)
	b.must(err)
	defer sender.Close()
	b.must(sender.Send(10))
	arrived := 0
	b.eventually("ten packets to arrive", func() bool {
		b.must(receiver.Each(func(testnet.Datagram) { arrived++ }))
		return arrived == 10
	})
}

// expectCut waits for a warning with these words, or for none, and then counts how many of ten packets cut through.
func (b box) expectCut(want uint64, words string) {
	b.t.Helper()
	var before cutThroughStatus
	b.eventually(fmt.Sprintf("the warning %q", words), func() bool {
		before = b.lan()
		text := fmt.Sprint(before.Warnings)
		return before.CutThroughStats != nil && strings.Contains(text, words) && (words != "" || before.Warnings == nil)
	})
	b.delivers(&b.line.World)
	if got := b.lan().Sent.Packets - before.Sent.Packets; got != want {
		b.t.Errorf("%d packets cut through, want %d", got, want)
	}
}

func TestRunGoesBackToTheBridgeAndReturns(t *testing.T) {
	b := newBox(t)
	const run, paused = "weir run -c weir.yaml --state state --metrics " + metricsAddress, "is paused, and the bridge carries everything"
	const labels = `{direction="ingress",interface="lan"`
	b.save("weir.yaml", "attach: [{interfaces: [lan, wan], policy: p.yaml, hook: xdp, cut-through: true}]")
	b.sh("ip link add third master br0 type veth")
	d := b.start(run)
	b.expectCut(0, paused+", because the bridge br0 has a third port")
	b.expectMetric("weir_warning"+labels+`,kind="cut_through"}`, 1)
	b.sh("ip link delete third")
	b.expectCut(10, "")
	b.expectMetric("weir_cut_through_packets_total"+labels+"}", 10)
	b.expectMetric("weir_warning"+labels+`,kind="cut_through"}`, 0)
	b.sh("ip link set wan mtu 1400")
	b.expectCut(0, paused+", because wan has a smaller MTU")
	b.sh("ip link set wan mtu 1500; ip link set br0 address 02:00:00:00:b0:02")
	b.expectCut(10, "")
	b.delivers(&b.line.Box)
	if strings.Contains(d.log(), "cannot follow the bridge") {
		t.Error("one port's refresh did not wait for the other's")
	}

	d.stop(os.Kill)
	b.expectCut(10, "")
	d = b.start(run)
	b.expectCut(10, "")
	if got := b.lan().Sent.Packets; got != 40 {
		t.Errorf("after a restart %d packets have cut through, want 40", got)
	}

	// A reload undoes an attach by hand, and a host file without the key ends cut-through.
	b.sh("weir attach lan --hook xdp -f p.yaml")
	b.must(d.cmd.Process.Signal(syscall.SIGHUP))
	b.expectCut(10, "")
	b.save("weir.yaml", "attach: [{interfaces: [lan, wan], policy: p.yaml}]")
	b.eventually("cut-through to end", func() bool { return b.lan().CutThroughStats == nil })
	d.stop(syscall.SIGTERM)
	b.delivers(&b.line.World)
}

func TestAttachCutsThroughOrSaysWhyNot(t *testing.T) {
	b := newBox(t)
	const attach = "weir attach lan wan -f p.yaml --hook xdp --cut-through"
	for _, c := range []struct {
		line, want string
		status     int
	}{
		{"weir attach lan -f p.yaml --cut-through", "add --hook xdp", 2},
		{"weir run lan -f p.yaml --hook tc --cut-through", "add --hook xdp", 2},
		{"ip link set br0 type bridge stp_state 1; " + attach + " --dry-run", "cannot cut through: the bridge br0 runs STP", 1},
		{attach + " --together", "wan cannot join: cannot cut through: the bridge br0 runs STP", 1},
		{"weir status", "no interface has a policy", 0},
		{"ip link set br0 type bridge stp_state 0; " + attach, "lan ingress: attached at XDP with cut-through", 0},
		{"weir status lan", "(cut through)", 0},
		{"ip link set wan mtu 1400; weir status lan", "warning: cut-through must go back to the bridge, because wan has a smaller MTU", 0},
		{"weir attach lan -f p.yaml", "note: cut-through is paused", 0},
		{"weir attach lan -f p.yaml --hook xdp", "note: cut-through ends", 0},
	} {
		if out, status := b.try(c.line); status != c.status || !strings.Contains(out, c.want) {
			t.Errorf("%s: exit status %d, want %d and %q:\n%s", c.line, status, c.status, c.want, out)
		}
	}
}
