package loader

import (
	"fmt"
	"sync"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/policer"
)

const eachPod = "name: pods, per: interface, rate: 1/day, burst: 3, max-flows: 64, overrides: [{flow: interface=gold, burst: 20}]"

// passes sends packets on a wire, and returns how many the attachment lets through.
func (r *rig) passes(a *Attachment, w wire, packets int) uint64 {
	r.Helper()
	before := r.stats(a)
	w.send(packets)
	after := r.stats(a)
	equal(r, "packets seen on "+w.name, after.Total.Packets-before.Total.Packets, uint64(packets))
	return after.Passed.Packets - before.Passed.Packets
}

func TestAFlowGoesByTheNameOfItsInterface(t *testing.T) {
	each(t, fewerIfShort(threePoints...), testnet.Options{}, func(r *rig) {
		plain, gold := r.addWire("plain"), r.addWire("gold")
		a := r.together(eachPod, "plain", "gold")
		equal(r, "at the rule's terms", r.passes(a, plain, 8), 3)
		equal(r, "at the override's", r.passes(a, gold, 8), 8)

		r.check(r.Host.Netlink.LinkDel(gold.link))
		heir := r.addWireAt("heir", gold.link.Attrs().Index)
		r.hasInterfaces(a, "plain")
		gold = r.addWire("gold")
		r.check(a.Join("heir"))
		r.check(a.Join("gold"))
		equal(r, "on the index that gold had", r.passes(a, heir, 8), 3)
		equal(r, "left for gold, made again", r.passes(a, gold, 15), 12)

		// The override comes before its interface, which gets the name by a rename.
		r.check(a.Update(func(p *policer.Policy) error {
			p.Rules[0].Overrides = append(p.Rules[0].Overrides, policer.Override{
				Flows: []policer.Flow{{Fields: policer.PerInterface, Interface: "silver"}}, Burst: policer.Burst{Packets: 6},
			})
			return nil
		}))
		r.rename(heir, "silver")
		r.hasInterfaces(a, "plain", "silver", "gold")
		equal(r, "under a new name", r.passes(a, heir, 8), 6)
		equal(r, "flows", fmt.Sprint(r.flows(a, "pods")["interface=gold"]), fmt.Sprint(packets(23, 100)))
	})
}

func (r *rig) rename(w wire, name string) {
	r.Helper()
	for _, step := range []func(netlink.Link) error{
		r.Host.Netlink.LinkSetDown, func(l netlink.Link) error { return r.Host.Netlink.LinkSetName(l, name) }, r.Host.Netlink.LinkSetUp,
	} {
		r.check(step(w.link))
	}
	r.awaitCarrier(w.name, name)
}

func TestAnInterfaceThatIsAloneHasItsNameToo(t *testing.T) {
	each(t, []place{atIngress}, testnet.Options{}, func(r *rig) {
		w, other := r.addWire("plain"), r.addWire("other")
		a, err := r.tryAttach("plain", policyOf(eachPod), r.options())
		r.check(err)
		equal(r, "at the rule's terms", r.passes(a, w, 8), 3)
		r.rename(w, "gold")
		equal(r, "once weir has seen its new name", r.passes(r.open("gold"), w, 8), 8)
		r.check(a.Join("other"))
		equal(r, "on one that joins it", r.passes(a, other, 8), 3)
		equal(r, "flows", len(r.flows(a, "pods")), 3)
	})
}

func TestPacketsThatRaceInOnTwoInterfacesShareOneAllowance(t *testing.T) {
	each(t, fewerIfShort(atXDP, atIngress), testnet.Options{}, func(r *rig) {
		each := scaled(20000, 500)
		wires := []wire{r.addWire("one"), r.addWire("two")}
		a := r.together(fmt.Sprint("name: r, per: src, rate: 1000/day, max-flows: 64, burst: ", each), "one", "two")
		var senders sync.WaitGroup
		for _, w := range wires {
			senders.Go(func() { w.send(each) })
		}
		senders.Wait()
		if stats := r.stats(a); stats.Total.Packets <= uint64(each) || stats.Passed.Packets != uint64(each) {
			r.Errorf("%d of %d passed, want %d", stats.Passed.Packets, stats.Total.Packets, each)
		}
	})
}

func TestAnInterfacesRateChangesInPlace(t *testing.T) {
	each(t, []place{atIngress}, testnet.Options{}, func(r *rig) {
		plain := r.addWire("plain")
		r.addWire("gold")
		a := r.together(eachPod, "plain", "gold")
		program := r.programID(a)
		for name, burst := range map[string]uint64{"plain": 5, "future": 7} {
			r.check(r.open("gold").UpdateOverrides(map[string][]string{"pods": {"interface=" + name}}, func(p *policer.Policy) error {
				flow, err := p.Rules[0].ParseFlow(name)
				p.Rules[0].SetOverride(policer.Override{Flows: []policer.Flow{flow}, Burst: policer.Burst{Packets: burst}})
				return err
			}))
		}
		future := r.addWire("future")
		r.check(a.Join("future"))
		equal(r, "program", r.programID(a), program)
		equal(r, "on one that was there", r.passes(a, plain, 9), 5)
		equal(r, "on one that came after its override", r.passes(a, future, 9), 7)
		equal(r, "overrides", len(r.policy(a).Rules[0].Overrides), 3)
	})
}
