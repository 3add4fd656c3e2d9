package loader

import (
	"errors"
	"slices"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/internal/kernel/hooks"
)

// A witness is another tool's TC program. It notes each packet and lets it pass, which ends the chain.
type witness struct {
	*rig
	program *ebpf.Program
	notes   *ebpf.Map
}

type witnessNotes struct{ packets, lastMark uint64 }

func (r *rig) newWitness() witness {
	notes, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.Array, KeySize: 4, ValueSize: 16, MaxEntries: 1})
	r.check(err)
	r.Cleanup(func() { _ = notes.Close() })
	const markOffset, actOK = 8, 0
	return witness{r, r.program(ebpf.SchedCLS,
		asm.LoadMem(asm.R2, asm.R1, markOffset, asm.Word),
		asm.LoadMapValue(asm.R1, notes.FD(), 0),
		asm.StoreMem(asm.R1, 8, asm.R2, asm.DWord),
		asm.Mov.Imm(asm.R2, 1),
		asm.StoreXAdd(asm.R1, asm.R2, asm.DWord),
		asm.Mov.Imm(asm.R0, actOK),
		asm.Return(),
	), notes}
}

func (w witness) seen() witnessNotes {
	var value [2]uint64
	w.check(w.notes.Lookup(uint32(0), &value))
	return witnessNotes{value[0], value[1]}
}

func (w witness) onClsact(priority uint16) {
	w.addFilter(w.Host.Link, w.direction, priority, w.program)
}

// join attaches as tools do by default: last in tcx or, without that, as a filter of any priority.
func (w witness) join() {
	if w.alias != aliasClsact {
		err := w.Host.Do(func() error { return attachTCX(w.Host.Link, w.direction, w.program, nil) })
		if !errors.Is(err, unix.EINVAL) {
			w.check(err)
			return
		}
	}
	w.onClsact(0)
}

func (r *rig) program(kind ebpf.ProgramType, code ...asm.Instruction) *ebpf.Program {
	r.Helper()
	p, err := ebpf.NewProgram(&ebpf.ProgramSpec{Name: "other", Type: kind, Instructions: code, License: "MIT"})
	r.check(err)
	r.Cleanup(func() { _ = p.Close() })
	return p
}

func filterQdiscAttrs(l netlink.Link) netlink.QdiscAttrs {
	return netlink.QdiscAttrs{LinkIndex: l.Attrs().Index, Parent: netlink.HANDLE_CLSACT, Handle: netlink.MakeHandle(0xffff, 0)}
}

func (r *rig) addFilter(l netlink.Link, d Direction, priority uint16, p *ebpf.Program) {
	r.Helper()
	r.addFilterFor(unix.ETH_P_ALL, l, d, priority, p)
}

func (r *rig) addFilterFor(protocol uint16, l netlink.Link, d Direction, priority uint16, p *ebpf.Program) {
	r.Helper()
	if err := r.Host.Netlink.QdiscAdd(&netlink.Clsact{QdiscAttrs: filterQdiscAttrs(l)}); !errors.Is(err, unix.EEXIST) {
		r.check(err)
	}
	parents := [...]uint32{Ingress: netlink.HANDLE_MIN_INGRESS, Egress: netlink.HANDLE_MIN_EGRESS}
	r.check(r.Host.Netlink.FilterAdd(&netlink.BpfFilter{
		FilterAttrs: netlink.FilterAttrs{LinkIndex: l.Attrs().Index, Parent: parents[d], Priority: priority, Handle: 1, Protocol: protocol},
		Fd:          p.FD(), DirectAction: true,
	}))
}

func TestAnotherTCProgramSeesPassedPacketsAndSurvives(t *testing.T) {
	for name, c := range map[string]struct{ before, after func(witness) }{
		"attached before":      {before: witness.join},
		"attached after":       {after: witness.join},
		"holds the priority 1": {before: func(w witness) { w.onClsact(1) }},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, onTC, testnet.Options{}, func(r *rig) {
				w := r.newWitness()
				if c.before != nil {
					c.before(w)
				}
				a := r.attach(tenEach)
				if c.after != nil {
					c.after(w)
				}
				r.attach(tenEach, plenty)
				equal(r, "packets through", r.through(heavy, 25), 10)
				equal(r, "packets that the other program saw", w.seen().packets, 10)
				r.check(a.Detach())
				equal(r, "packets through after detach", r.through(heavy, 25), 25)
				equal(r, "packets that it saw by then", w.seen().packets, 35)
			})
		})
	}
}

func TestAFilterOfAnotherKindKeepsPriorityOne(t *testing.T) {
	each(t, []place{atClsactIngress}, testnet.Options{}, func(r *rig) {
		r.addFilterFor(unix.ETH_P_ARP, r.Host.Link, Ingress, 1, r.newWitness().program)
		a := r.attach(tenEach)
		r.noted(a, "other TC filters run before")
		r.attach(tenEach, plenty)
		equal(r, "packets through", r.through(heavy, 25), 10)
		r.check(a.Detach())
		filters, err := r.Host.Netlink.FilterList(r.Host.Link, netlink.HANDLE_MIN_INGRESS)
		r.check(err)
		equal(r, "filters left", len(filters), 1)
	})
}

func TestAnIngressQdiscServesIngressOnly(t *testing.T) {
	each(t, []place{atClsactIngress}, testnet.Options{}, func(r *rig) {
		r.check(r.Host.Netlink.QdiscAdd(&netlink.Ingress{QdiscAttrs: filterQdiscAttrs(r.Host.Link)}))
		r.attach(tenEach)
		_, err := r.tryAttach(testnet.Device, policyOf(plenty), Options{Direction: Egress})
		r.refused(err, "tc qdisc del dev eth0 ingress")
		equal(r, "attachments", len(r.list()), 1)
		equal(r, "packets through", r.through(heavy, 25), 10)
	})
}

func (r *rig) otherXDP(flags int) (stillThere func()) {
	const xdpPass = 2
	other := r.program(ebpf.XDP, asm.Mov.Imm(asm.R0, xdpPass), asm.Return())
	r.check(r.Host.Do(func() error { return netlink.LinkSetXdpFdWithFlags(r.Host.Link, other.FD(), flags) }))
	id := r.link(testnet.Device).Attrs().Xdp.ProgId
	return func() {
		r.Helper()
		equal(r, "the XDP program", r.link(testnet.Device).Attrs().Xdp.ProgId, id)
	}
}

func TestAnotherXDPProgramIsNeverReplaced(t *testing.T) {
	for mode, flags := range map[string]int{"native": unix.XDP_FLAGS_DRV_MODE, "generic": unix.XDP_FLAGS_SKB_MODE} {
		t.Run(mode, func(t *testing.T) {
			each(t, []place{{name: "xdp", hook: XDP, alias: aliasNIC}}, testnet.Options{}, func(r *rig) {
				stillThere := r.otherXDP(flags)
				r.refused(r.attachError(tenEach), "another program", "--hook tc")
				r.hook = Auto
				a := r.attach(tenEach)
				r.noted(a, "")
				equal(r, "packets through", r.through(heavy, 25), 10)
				r.check(a.Detach())
				stillThere()
			})
		})
	}
}

func TestAnXDPProgramThatSlipsInDuringAChangeStays(t *testing.T) {
	each(t, []place{atXDP}, testnet.Options{}, func(r *rig) {
		for _, first := range []bool{true, false} {
			if !first {
				r.check(r.Host.Do(func() error { return netlink.LinkSetXdpFdWithFlags(r.Host.Link, -1, unix.XDP_FLAGS_DRV_MODE) }))
				r.attach(tenEach)
			}
			var stillThere func()
			_, err := r.tryAttach(testnet.Device, policyOf(plenty), Options{Hook: XDP, Approve: func(Plan) error {
				stillThere = r.otherXDP(unix.XDP_FLAGS_DRV_MODE)
				return nil
			}})
			r.is(err, unix.EEXIST)
			stillThere()
		}
	})
}

func (r *rig) hasClsact() bool {
	r.Helper()
	qdiscs, err := r.Host.Netlink.QdiscList(r.Host.Link)
	r.check(err)
	return slices.ContainsFunc(qdiscs, hooks.HoldsFilters)
}

func TestTheLastDetachRemovesTheQdiscThatWeirAdded(t *testing.T) {
	each(t, []place{atClsactIngress, atClsactEgress}, testnet.Options{}, func(r *rig) {
		first := r.attach(tenEach)
		r.direction = Egress - r.direction
		second := r.attach(tenEach)
		r.check(second.Update(setKey("burst", "20")))
		r.check(first.Detach())
		equal(r, "attachments left", len(r.list()), 1)
		r.check(second.Detach())
		equal(r, "clsact is there", r.hasClsact(), false)
		r.check(r.Host.Netlink.QdiscAdd(&netlink.Ingress{QdiscAttrs: filterQdiscAttrs(r.Host.Link)}))
	})
}

func TestDetachLeavesAQdiscThatAnotherToolAddedOrUses(t *testing.T) {
	each(t, []place{atClsactIngress}, testnet.Options{}, func(r *rig) {
		qdisc := &netlink.Clsact{QdiscAttrs: filterQdiscAttrs(r.Host.Link)}
		r.check(r.Host.Netlink.QdiscAdd(qdisc))
		r.check(r.attach(tenEach).Detach())
		equal(r, "another tool's clsact is there", r.hasClsact(), true)

		for _, d := range []Direction{Ingress, Egress} {
			r.check(r.Host.Netlink.QdiscDel(qdisc))
			a := r.attach(tenEach)
			r.addFilter(r.Host.Link, d, 7, r.newWitness().program)
			r.check(a.Detach())
			equal(r, "clsact is there under a filter on "+d.String(), r.hasClsact(), true)
		}
	})
}

func attachTCX(dev netlink.Link, d Direction, p *ebpf.Program, anchor link.Anchor) error {
	types := [...]ebpf.AttachType{Ingress: ebpf.AttachTCXIngress, Egress: ebpf.AttachTCXEgress}
	return link.RawAttachProgram(link.RawAttachProgramOptions{Target: dev.Attrs().Index, Attach: types[d], Program: p, Anchor: anchor})
}
