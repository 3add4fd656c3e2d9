package loader

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/policer"
)

// A wire is a further veth of the host, with a socket that sends frames the policed way.
type wire struct {
	name   string
	link   netlink.Link
	socket *testnet.PacketSocket
}

func (r *rig) addWire(name string) wire { return r.addWireAt(name, 0) }

// addWireAt leaves the index to the kernel if it is zero.
func (r *rig) addWireAt(name string, index int) wire {
	r.Helper()
	veth := netlink.NewVeth(netlink.NewLinkAttrs())
	veth.Name, veth.Index, veth.PeerName, veth.PeerNamespace = name, index, name, netlink.NsFd(r.Peer.FD())
	r.check(r.Host.Netlink.LinkAdd(veth))
	w := wire{name: name}
	for _, end := range []*testnet.End{&r.Peer, &r.Host} {
		var err error
		w.link, err = end.Netlink.LinkByName(name)
		r.check(err)
		r.check(errors.Join(end.Netlink.LinkSetAlias(w.link, r.alias), end.Netlink.LinkSetUp(w.link)))
	}
	r.awaitCarrier(name, name)
	var err error
	w.socket, err = r.from.NewPacketSocket(name, 0)
	r.check(err)
	r.Cleanup(w.socket.Close)
	return w
}

// awaitCarrier waits until both ends of a wire can send.
func (r *rig) awaitCarrier(atPeer, atHost string) {
	r.Helper()
	for end, name := range map[*testnet.End]string{&r.Peer: atPeer, &r.Host: atHost} {
		for ; ; time.Sleep(time.Millisecond) {
			link, err := end.Netlink.LinkByName(name)
			r.check(err)
			if link.Attrs().OperState == netlink.OperUp {
				break
			}
		}
	}
}

// send sends UDP packets from 10.9.9.9. It ignores errors, which is how a drop on egress shows.
func (w wire) send(packets int) {
	frame := make([]byte, 14+100)
	copy(frame[12:], []byte{8, 0, 0x45, 0, 0, 100, 0, 0, 0, 0, 64, 17, 0, 0, 10, 9, 9, 9, 10, 0, 0, 1})
	for range packets {
		_ = w.socket.Send(frame)
	}
}

func (r *rig) tryTogether(p *policer.Policy, devs ...string) (a *Attachment, err error) {
	err = r.Host.Do(func() (err error) {
		a, err = aliasedHost().attachTogether(devs, p, r.options())
		if a != nil {
			r.Cleanup(func() { _ = a.Close() })
		}
		return err
	})
	return a, err
}

func (r *rig) together(rule string, devs ...string) *Attachment {
	r.Helper()
	a, err := r.tryTogether(policyOf(rule), devs...)
	r.check(err)
	return a
}

func (r *rig) open(dev string) (a *Attachment) {
	r.Helper()
	r.check(r.Host.Do(func() (err error) {
		a, err = Open(dev, r.direction)
		return err
	}))
	r.Cleanup(func() { _ = a.Close() })
	return a
}

func (r *rig) hasInterfaces(a *Attachment, want ...string) {
	r.Helper()
	names, err := a.Interfaces()
	r.check(err)
	equal(r, "interfaces", fmt.Sprint(names), fmt.Sprint(want))
}

// programsOn counts the different programs on the interfaces, without mending anything.
func (r *rig) programsOn(devs ...string) int {
	r.Helper()
	var ids []int
	r.check(r.Host.Do(func() error {
		for _, name := range devs {
			a, err := newAttachment(name, r.direction)
			if err != nil {
				return err
			}
			err = a.onOwnProgram(func(now *running) error {
				ids = append(ids, int(now.ID))
				return nil
			})
			if err := errors.Join(err, a.Close()); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
		return nil
	}))
	slices.Sort(ids)
	return len(slices.Compact(ids))
}

// fewerIfShort spares the emulated guest all places but the last, which is TC.
func fewerIfShort(places ...place) []place { return places[scaled(0, len(places)-1):] }

func become(rules ...string) func(*policer.Policy) error {
	return func(p *policer.Policy) error {
		*p = *policyOf(rules...)
		return nil
	}
}

func TestAnyNameStandsForAllThatAreTogether(t *testing.T) {
	each(t, fewerIfShort(threePoints...), testnet.Options{}, func(r *rig) {
		one, two, three := r.addWire("one"), r.addWire("two"), r.addWire("three")
		a := r.together(tenEach, "one", "two")
		one.send(7)
		two.send(7)
		equal(r, "passed of one allowance", r.stats(r.open("two")).Passed.Packets, 10)

		r.check(a.Join("three"))
		r.check(a.Join("three"))
		r.hasInterfaces(a, "one", "two", "three")
		equal(r, "handles in the list", len(r.list()), 1)
		r.check(r.open("two").Update(become(tenEach, "name: none, block: true")))
		equal(r, "programs after a change", r.programsOn("one", "two", "three"), 1)
		three.send(2)
		equal(r, "seen by the new rule", r.stats(a).Rules[1].Matched.Packets, 2)

		r.check(r.open("two").Detach())
		two.send(5)
		equal(r, "seen after one has left", r.stats(a).Total.Packets, 16)
		r.check(r.Host.Netlink.LinkDel(one.link))
		r.hasInterfaces(a, "three")
		r.check(a.Join("two"))
		r.check(a.Update(become(tenEach)))
		equal(r, "programs after the first has gone", r.programsOn("two", "three"), 1)

		r.check(errors.Join(r.open("two").Detach(), r.open("three").Detach()))
		r.is(a.Join("two"), ErrNotAttached)
	})
}

func TestThoseThatCannotJoinAreNamedAndTheOthersGoOn(t *testing.T) {
	each(t, []place{atIngress}, testnet.Options{}, func(r *rig) {
		for _, name := range []string{"good", "fine", "atxdp", "taken"} {
			r.addWire(name)
		}
		r.check(r.Host.Netlink.LinkSetMTU(r.addWire("jumbo").link, 9000))
		r.check(r.Host.Netlink.LinkSetMTU(r.addWire("larger").link, 2000))
		tun, err := r.Host.AddTun("bare")
		r.check(err)
		defer tun.Close()
		const small = "name: small, per: src, rate: 1mbit, burst: 3000B, max-flows: 64"

		a, err := r.tryTogether(policyOf(small), "absent", "jumbo", "good", "bare", "fine", "larger")
		var refused []string
		for _, err := range err.(interface{ Unwrap() []error }).Unwrap() {
			refusal, _ := errors.AsType[*JoinError](err)
			refused = append(refused, refusal.Interface)
		}
		equal(r, "refused", fmt.Sprint(refused), "[absent jumbo bare]")
		r.hasInterfaces(a, "good", "fine", "larger")

		_, err = r.tryAttach("atxdp", policyOf(tenEach), Options{Hook: XDP})
		r.check(err)
		r.together(tenEach, "taken")
		r.refused(a.Join("atxdp"), "atxdp cannot join", "attached at xdp")
		r.refused(a.Join("taken"), "taken cannot join", "other interfaces")
		r.refused(a.Join("jumbo"), "jumbo cannot join", "MTU 9000")
		r.refused(a.Join("bare"), "bare cannot join", "bare IP")
		r.refused(a.Update(become("name: small, per: src, rate: 1mbit, burst: 1600B")), "on larger", "MTU 2000")
		equal(r, "burst after a refused change", r.policy(a).Rules[0].Burst.Bytes, 3000)
	})
}

func TestBansAndTotalsAreSharedByAllThatAreTogether(t *testing.T) {
	each(t, []place{atIngress}, testnet.Options{}, func(r *rig) {
		one, two := r.addWire("one"), r.addWire("two")
		a := r.together("name: pods, per: interface, total: 1/day, total-burst: 40, max-flows: 64", "one", "two")
		ban := policer.Ban{Prefix: netip.MustParsePrefix("10.9.9.9/32")}
		r.check(r.open("two").Ban(ban))
		three := r.addWire("three")
		r.check(a.Join("three"))
		equal(r, "banned, yet passed", r.passes(a, one, 3)+r.passes(a, two, 3)+r.passes(a, three, 3), 0)
		r.check(r.open("three").Unban(ban))
		if passed := r.passes(a, one, 50) + r.passes(a, two, 50) + r.passes(a, three, 50); passed == 0 || passed > 40 {
			r.Errorf("%d passed once unbanned, under a total of 40", passed)
		}
	})
}

func TestAnInterfaceThatMovesAwayCannotChangeThoseThatStay(t *testing.T) {
	each(t, []place{atXDP}, testnet.Options{}, func(r *rig) {
		r.addWire("stays")
		moves := r.addWire("moves")
		a := r.together(tenEach, "stays", "moves")
		elsewhere, err := testnet.NewNamespace()
		r.check(err)
		defer elsewhere.Close()
		r.check(r.Host.Netlink.LinkSetNsFd(moves.link, elsewhere.FD()))
		var stray *Attachment
		r.check(elsewhere.Do(func() (err error) {
			stray, err = Open("moves", Ingress)
			return err
		}))
		defer stray.Close()
		r.refused(stray.Update(become(plenty)), "another network namespace", "detach")
		r.check(stray.Detach())
		r.hasInterfaces(a, "stays")
	})
}

func TestAnInterfaceThatMovesAwayIsNotPolicedUntilItIsBack(t *testing.T) {
	const rule = "name: all, per: all, rate: 1/day, burst: 3"
	founders := map[string]func(*rig) *Attachment{
		"together": func(r *rig) *Attachment { return r.together(rule, testnet.Device, "moves") },
		"joined": func(r *rig) *Attachment {
			a := r.attach(rule)
			r.check(a.Join("moves"))
			// The first ban replaces the program once more.
			r.check(a.Ban(policer.Ban{Prefix: netip.MustParsePrefix("10.8.8.8/32")}))
			return a
		},
	}
	for name, found := range founders {
		t.Run(name, func(t *testing.T) {
			each(t, []place{atXDP}, testnet.Options{}, func(r *rig) {
				moves := r.addWire("moves")
				a := found(r)
				elsewhere, err := testnet.NewNamespace()
				r.check(err)
				defer elsewhere.Close()
				r.check(r.Host.Netlink.LinkSetNsFd(moves.link, elsewhere.FD()))
				r.check(elsewhere.Netlink.LinkSetUp(moves.link))
				r.hasInterfaces(a, testnet.Device)
				arrivals, err := elsewhere.NewPacketSocket("moves", unix.ETH_P_IP)
				r.check(err)
				defer arrivals.Close()
				arrived := 0
				r.eventually("more than the burst arrives", func() bool {
					moves.send(1)
					frames, err := arrivals.Drain()
					r.check(err)
					arrived += len(frames)
					return arrived > 3
				})
				equal(r, "packets that the team saw", r.stats(a).Total.Packets, 0)
				equal(r, "through the one that stays", r.through(heavy, 5), 3)

				r.check(elsewhere.Netlink.LinkSetNsFd(moves.link, r.Host.FD()))
				r.check(errors.Join(r.Host.Netlink.LinkSetUp(moves.link), a.Join("moves")))
				r.eventually("it is policed again", func() bool {
					moves.send(1)
					return r.stats(a).Dropped.Packets > 2
				})
			})
		})
	}
}

// At XDP a bond's packets come with the index of an interface under it, which no roster lists. Not every
// kernel has bonds, so a tap stands for a driver that might do so, and a veth that moved for its packets.
func TestAnIndexThatIsNotListedIsPolicedIfItMayBeAMembers(t *testing.T) {
	each(t, []place{atXDP}, testnet.Options{}, func(r *rig) {
		moves := r.addWire("moves")
		tap := &netlink.Tuntap{LinkAttrs: netlink.LinkAttrs{Name: "tap"}, Mode: netlink.TUNTAP_MODE_TAP}
		r.check(r.Host.Do(func() error { return netlink.LinkAdd(tap) }))
		r.check(r.Host.Netlink.LinkSetAlias(tap, r.alias))
		a := r.together("name: none, block: true", "moves", "tap")
		elsewhere, err := testnet.NewNamespace()
		r.check(err)
		defer elsewhere.Close()
		r.check(r.Host.Netlink.LinkSetNsFd(moves.link, elsewhere.FD()))
		r.check(elsewhere.Netlink.LinkSetUp(moves.link))
		r.hasInterfaces(a, "tap")
		r.eventually("a packet is dropped", func() bool {
			moves.send(1)
			return r.stats(a).Dropped.Packets > 0
		})
	})
}

var teamOfThree = []string{testnet.Device, "two", "three"}

func TestAKillAtAnyStepLeavesAllPolicedAndTheNextCommandMakesThemOne(t *testing.T) {
	jobs := map[string][]place{"update": fewerIfShort(atIngress, atClsactEgress)}
	if !testing.Short() {
		jobs["together"] = []place{atXDP}
	}
	for job, places := range jobs {
		t.Run(job, func(t *testing.T) {
			each(t, places, testnet.Options{}, func(r *rig) {
				r.addWire("two")
				r.addWire("three")
				halfway := 0
				// Under -short one kill after the first swap will do.
				for step, killed := 1, true; killed && (halfway == 0 || !testing.Short()); step++ {
					r.goBackToThree(job == "update")
					r.check(r.Host.Do(func() (err error) {
						killed, err = killAfterStep(step, fmt.Sprint(job, " ", r.hook, " ", r.direction), touchesTheTeam)
						return err
					}))
					// This fails if one has no program.
					if r.programsOn(teamOfThree...) == 2 {
						halfway++
					}
					if job == "update" {
						r.stats(r.open("three"))
					} else {
						_, err := r.tryTogether(policyOf(newRules...), teamOfThree...)
						r.check(err)
					}
					equal(r, fmt.Sprint("programs after step ", step, " and the next command"), r.programsOn(teamOfThree...), 1)
				}
				if halfway == 0 {
					r.Error("no kill came between two interfaces")
				}
			})
		})
	}
}

// touchesTheTeam leaves out the steps that only make a program, which the test of one interface has.
func touchesTheTeam(step string) bool {
	return isSwap(step) || step == fmt.Sprint("bpf ", unix.BPF_MAP_UPDATE_ELEM) || step == fmt.Sprint("bpf ", unix.BPF_PROG_BIND_MAP)
}

// goBackToThree gives the three the old policy, together or else apart.
func (r *rig) goBackToThree(together bool) {
	if together {
		a, err := r.tryTogether(policyOf(oldRules...), teamOfThree...)
		r.check(err)
		r.check(a.Close())
		return
	}
	if all := r.list(); len(all) > 0 {
		for _, dev := range teamOfThree {
			r.check(r.open(dev).Detach())
		}
	}
	for _, dev := range teamOfThree {
		_, err := r.tryAttach(dev, policyOf(oldRules...), r.options())
		r.check(err)
	}
}

func TestAnInterfaceJoinsWhileAChangeIsUnderWay(t *testing.T) {
	each(t, []place{atIngress}, testnet.Options{}, func(r *rig) {
		r.addWire("late")
		r.attach(tenEach)
		r.through(heavy, 4)
		a := r.together(tenEach, testnet.Device)
		r.check(r.open(testnet.Device).Update(func(p *policer.Policy) error {
			return errors.Join(a.Join("late"), become(tenEach, plenty)(p))
		}))
		equal(r, "programs", r.programsOn(testnet.Device, "late"), 1)
		equal(r, "left of the allowance from before it was together", r.through(heavy, 10), 6)
	})
}
