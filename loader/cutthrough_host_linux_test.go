//go:build !guest

package loader

import (
	"context"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/policer"
)

// These tests load too many programs for an emulated guest, or need netfilter.

func TestCutThroughCarriesEverythingInOrder(t *testing.T) {
	t.Run("apart", func(t *testing.T) {
		r := newLineRig(t)
		r.carriesEverything(r.cut(testnet.LAN, letAll), r.cut(testnet.WAN, letAll))
	})
	t.Run("together", func(t *testing.T) {
		r := newLineRig(t)
		var a *Attachment
		r.check(r.Box.Do(func() (err error) {
			a, err = AttachTogether([]string{testnet.LAN, testnet.WAN}, policyOf(letAll), cutThrough)
			return err
		}))
		defer a.Close()
		r.carriesEverything(a, a)
	})
}

func TestCutThroughOutlastsEveryChange(t *testing.T) {
	r := newLineRig(t)
	a := r.cut(testnet.LAN, letAll)
	attach := func(o Options) error {
		_, err := r.tryAttach(testnet.LAN, policyOf(letAll, tenEach+", match: {src: "+heavy+"}"), o)
		return err
	}
	changes := []func() error{
		func() error { return a.Ban(policer.Ban{Prefix: netip.MustParsePrefix("192.0.2.0/24")}) },
		func() error { return attach(Options{}) },
		func() error { return attach(cutThrough) },
		func() error { return a.Update(func(p *policer.Policy) error { p.Monitor = true; return nil }) },
		func() error { return a.Reload(r.Context(), policyOf(letAll), Options{}) },
		func() error {
			_, _, err := r.capture(a, CaptureOptions{}, func() {})
			return err
		},
	}
	for _, change := range changes {
		r.check(change())
		r.goes(a, "straight")
	}
	equal(r.rig, "counted in all", r.cutStats(a), CutThroughStats{Sent: packets(uint64(10*len(changes)), 100)})

	r.refused(attach(Options{Hook: XDP, ConfirmWithin: time.Minute}), "cannot undo")
	r.refused(attach(Options{CutThrough: true}), "--hook xdp")
	r.check(attach(Options{Hook: XDP}))
	if stats, err := a.CutThroughStats(); stats != nil || err != nil {
		r.Errorf("with the hook alone it still cuts through: %+v, %v", stats, err)
	}
	r.carries(&r.Home, &r.World, r.World.Addr4, 10)
	r.check(attach(cutThrough))
	r.goes(a, "straight")
}

func TestAnEgressPolicyOnTheOtherPortIsNeverSkipped(t *testing.T) {
	r := newLineRig(t)
	a := r.cut(testnet.LAN, letAll)
	egress, err := r.tryAttach(testnet.WAN, policyOf(letAll), Options{Direction: Egress})
	r.check(err)
	r.goes(a, "by the bridge")
	r.check(egress.Detach())
	r.goes(a, "straight")
}

func TestTheLinkNeverDependsOnCutThrough(t *testing.T) {
	testnet.RequirePrograms(t, "ip")
	r := newLineRig(t)
	works := func() {
		r.Helper()
		r.carries(&r.Home, &r.World, r.World.Addr4, 50)
		r.carries(&r.World, &r.Home, r.Home.Addr4, 50)
	}
	wan := r.cut(testnet.WAN, letAll)
	// A kill then comes before the program is on, just after that, or just before its route is set.
	counts := func(step string) bool {
		return step == fmt.Sprint("bpf ", unix.BPF_PROG_LOAD) || step == fmt.Sprint("netlink ", unix.RTM_SETLINK)
	}
	for step, killed := 1, true; killed; step++ {
		r.check(r.Box.Do(func() (err error) {
			killed, err = killAfterStep(step, "cut xdp ingress", counts)
			return err
		}))
		works()
		for _, a := range r.list() {
			if info, err := a.Info(); err == nil && info.Interface == testnet.LAN && killed {
				r.check(a.Detach())
				works()
			}
		}
	}
	lan := r.open(testnet.LAN)
	r.goes(lan, "straight")

	// The frames of a port whose sibling has gone reach the bridge, which may have another by then.
	r.check(r.Box.Netlink.LinkDel(r.link(testnet.WAN)))
	r.is(wan.RefreshCutThrough(r.Context()), ErrNotAttached)
	r.carries(&r.Home, &r.Box, r.Box.Addr4, 10)
	r.check(r.AddPort(testnet.WAN, &r.World))
	r.run(&r.Home, "ip neigh flush all")
	r.goes(lan, "by the bridge")
	r.cut(testnet.WAN, letAll)
	r.goes(lan, "straight")
	equal(r.rig, "lost", r.cutStats(lan).Lost, 0)
}

func nftablesChain(family, hook string) obstacle {
	return obstacle{
		words:  `chain "c" of the nftables table ` + family,
		make:   "nft add table " + family + " t; nft add chain " + family + " t c {type filter hook " + hook + " priority 0;}",
		remove: "nft delete table " + family + " t",
	}
}

func TestCutThroughNeverSkipsNetfilter(t *testing.T) {
	testnet.RequirePrograms(t, "nft")
	r := newLineRig(t)
	// These see nothing that the bridge forwards from lan.
	r.run(&r.Box, "nft add table bridge other; nft add chain bridge other c {type filter hook input priority 0;}; "+
		"nft add table netdev other; nft add chain netdev other c {type filter hook ingress device wan priority 0;}")
	all := []obstacle{
		nftablesChain("bridge", "forward"), nftablesChain("netdev", "ingress device lan"), nftablesChain("netdev", "egress device wan"),
	}
	const callsIptables = "bridge/bridge-nf-call-iptables"
	// The switch exists only while br_netfilter is loaded.
	if r.Box.Sysctl(callsIptables, "0") == nil {
		all = append(all, obstacle{words: "sysctl -w net.bridge.bridge-nf-call-iptables=0", set: func(r *lineRig, on bool) {
			r.check(r.Box.Sysctl(callsIptables, map[bool]string{true: "1", false: "0"}[on]))
		}})
	}
	r.meets(all)
}

// One datagram is under way at a time, so each of the four steps can lose only that.
func TestAttachingAndDetachingLoseOnlyWhatIsInFlight(t *testing.T) {
	r := newLineRig(t)
	r.carries(&r.Home, &r.World, r.World.Addr4, 1)
	in, out := r.connect(&r.Home, &r.World, r.World.Addr4)
	ctx, stop := context.WithCancel(r.Context())
	var sent, arrived atomic.Int64
	await := func() {
		_ = in.SetReadDeadline(time.Now().Add(20 * time.Millisecond))
		if _, err := in.Read(make([]byte, 1)); err == nil {
			arrived.Add(1)
		}
	}
	var stream sync.WaitGroup
	defer stream.Wait()
	defer stop()
	stream.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
			if _, err := out.Write([]byte{1}); err == nil {
				sent.Add(1)
			}
			await()
		}
	})
	flows := func() {
		before := arrived.Load()
		r.eventually("datagrams arrive", func() bool { return arrived.Load() > before+10 })
	}
	both := []*Attachment{r.cut(testnet.LAN, letAll), r.cut(testnet.WAN, letAll)}
	for _, a := range both {
		flows()
		r.check(a.Detach())
	}
	flows()
	stop()
	stream.Wait()
	r.eventually("all but four have arrived", func() bool {
		await()
		return sent.Load()-arrived.Load() <= 4
	})
}
