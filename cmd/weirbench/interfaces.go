//go:build linux

package main

import (
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"

	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/internal/kernel/roster"
	"github.com/weir/weir/internal/text/figures"
)

// An interfacesRun times whole weir commands on a host with many pods.
type interfacesRun struct {
	*bench
	*commandHost
	rounds, pods int
	table        *figures.Table
}

const podPolicy = " --per interface --rate 10mbit"

func measureInterfaces(b *bench) (err error) {
	r := &race{}
	defer r.close()
	run := interfacesRun{bench: b, rounds: size(b, 9, 1), table: figures.NewTable(1, "", "measured")}
	if run.commandHost, err = r.newCommandHost(); err != nil {
		return err
	}
	for _, step := range []func() error{run.measureSet, run.measureAttach, run.measureMemory} {
		if err := step(); err != nil {
			return err
		}
	}
	b.show("Interfaces that are together: whole weir commands, from start to exit", run.table)
	return measurePerInterface(b)
}

func (r *interfacesRun) report(what string, measured, bound float64) {
	r.table.Add(what, fixed(measured, 1))
	r.atMost(what, measured, bound)
}

// growTo adds veths that are up, and whose peers are in another namespace.
func (r *interfacesRun) growTo(pods int) error {
	for ; r.pods < pods; r.pods++ {
		name := fmt.Sprint("pod", r.pods)
		if err := testnet.AddVeth(r.Host.Namespace, name, r.Peer.Namespace, name); err != nil {
			return err
		}
		link := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: name}}
		if err := r.Host.Netlink.LinkSetUp(link); err != nil {
			return err
		}
	}
	return nil
}

func (r *interfacesRun) measureSet() error {
	if err := r.growTo(size(r.bench, 50, 5)); err != nil {
		return err
	}
	if _, _, err := r.weir("attach pod* --together"+podPolicy, "attached at TC"); err != nil {
		return err
	}
	for pod := range r.pods {
		if _, _, err := r.weir(fmt.Sprintf("set pod0 default --flow pod%d --rate %dmbit", pod, 11+pod), "added override"); err != nil {
			return err
		}
	}
	var costs commandCosts
	for round := range r.rounds {
		cost, _, err := r.weir(fmt.Sprintf("set pod3 default --flow interface=pod3 --rate %dmbit", 100+round), "pod3")
		if err != nil {
			return err
		}
		costs.add(cost)
	}
	r.report(fmt.Sprintf("change one pod's rate among %d: ms", r.pods), costs.millis.median(), 30)
	return nil
}

// measureAttach has one round, since detaching takes far longer than attaching.
func (r *interfacesRun) measureAttach() error {
	if _, _, err := r.weir("detach --all", "detached"); err != nil {
		return err
	}
	if err := r.growTo(size(r.bench, 300, 8)); err != nil {
		return err
	}
	cost, _, err := r.weir("attach pod* --together"+podPolicy, fmt.Sprintf("and %d more together", r.pods-3))
	if err != nil {
		return err
	}
	r.report(fmt.Sprintf("attach one policy to %d veths: ms", r.pods), 1000*cost.elapsed.Seconds(), 1500)
	_, _, err = r.weir("detach --all", "detached")
	return err
}

// measureMemory works at XDP, where every kernel says which program an interface has.
func (r *interfacesRun) measureMemory() error {
	var bytes [2]uint64
	for i, devs := range []string{"eth0", "eth0 pod* --together"} {
		_, _, err := r.weir("attach "+devs+" --hook xdp --per src --rate 10mbit", "at XDP")
		if err == nil {
			bytes[i], err = r.kernelBytes()
		}
		if err != nil {
			return err
		}
	}
	links, err := r.Host.Netlink.LinkList()
	if err != nil {
		return err
	}
	interfacesOf := map[uint32]int{}
	for _, link := range links {
		if xdp := link.Attrs().Xdp; xdp != nil && xdp.ProgId != 0 {
			interfacesOf[xdp.ProgId]++
		}
	}
	if len(interfacesOf) != 1 {
		return fmt.Errorf("the interfaces run %d programs, and not one", len(interfacesOf))
	}
	r.table.Add("kernel memory of one interface", figures.Bytes(bytes[0]))
	r.report(fmt.Sprintf("kernel memory for each of %d more: kB", r.pods), float64(bytes[1]-bytes[0])/1000/float64(r.pods), 10)
	return nil
}

func measurePerInterface(b *bench) error {
	const perInterface = "per interface"
	table := figures.NewTable(1, "packets", plainPolicy, perInterface, "times plain")
	turns := b.xdpSchedule()
	turns.rounds = min(turns.rounds, 9)
	for _, w := range append(b.policyWorkloads(), fromSources(1, conformingAtXDP)) {
		costs, err := compete(w, turns, weirAtXDP(plainPolicy, perSource), entry{perInterface, enterPerInterface})
		if err != nil {
			return err
		}
		ratio := costs[perInterface].times(costs[plainPolicy])
		table.Add(w.String(), fixed(costs[plainPolicy].median(), 0), fixed(costs[perInterface].median(), 0), fixed(ratio, 2))
		what := fmt.Sprintf("%s, %s: cost against plain", perInterface, w)
		if w.sources() == 1 {
			// Here plain has no cache miss, which leaves nothing to hide the lookup of the name behind.
			what += anAim
		}
		b.atMost(what, ratio, 1.1)
	}
	b.show("Per interface at XDP: ns a packet", table)
	return nil
}

func enterPerInterface(r *race) (c contender, err error) {
	pair, err := r.newLink()
	if err != nil {
		return c, err
	}
	attachment, err := r.attachWeir(pair, atXDP, inYAML(func(w workload) string { return "{name: pods, " + w.bucketRule("interface") + "}" }))
	if err != nil {
		return c, err
	}
	c.passes, c.passed = r.passes, func() (uint64, error) {
		stats, err := attachment.Stats()
		return stats.Passed.Packets, err
	}
	if c.send, err = r.wrapAttached(pair); err != nil {
		return c, err
	}
	return c, listLoopback(pair)
}

// listLoopback lets the program find the name of the interface on which test runs arrive.
func listLoopback(pair *testnet.Pair) error {
	const loopbackIndex = 1
	program, err := attachedAtXDP(pair)
	if err != nil {
		return err
	}
	defer program.Close()
	listed, err := roster.Of(program)
	if listed == nil {
		return errors.Join(errors.New("the program has no roster"), err)
	}
	defer listed.Close()
	return listed.Add(loopbackIndex, "veth0123456789a")
}

func attachedAtXDP(pair *testnet.Pair) (*ebpf.Program, error) {
	link, err := pair.Host.Netlink.LinkByName(testnet.Device)
	if err != nil {
		return nil, err
	}
	return ebpf.NewProgramFromID(ebpf.ProgramID(link.Attrs().Xdp.ProgId))
}
