package loader

import (
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"

	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/internal/kernel/datapath"
	"github.com/weir/weir/policer"
)

// A UDP packet comes without a time or a type, as a forwarded one does. The program is attached by
// hand, since the loader would ask for fq.
func TestADepartureIsTypedAsMonotonic(t *testing.T) {
	each(t, []place{atClsactEgress}, testnet.Options{}, func(r *rig) {
		const text = "rules: [{name: a, match: {proto: udp}, per: src, rate: 1/min, burst: 1, action: delay, max-delay: 1h}]"
		p, err := policer.Parse([]byte(text))
		r.check(err)
		d, err := datapath.Load(p, datapath.Target{Egress: true}, nil)
		r.check(err)
		defer func() { r.check(d.Close()) }()
		r.addFilter(r.Host.Link, r.direction, 1, d.Program())

		const markOffset, typeOffset, actUnspec, monotonic = 8, 180, -1, 1
		r.addFilter(r.Host.Link, r.direction, 2, r.program(ebpf.SchedCLS,
			asm.LoadMem(asm.R2, asm.R1, typeOffset, asm.Byte),
			asm.StoreMem(asm.R1, markOffset, asm.R2, asm.Word),
			asm.Mov.Imm(asm.R0, actUnspec),
			asm.Return()))
		w := r.newWitness()
		w.onClsact(3)
		sender := r.sender(heavy, 9)
		r.check(sender.Send(1))
		equal(r, "a packet that conforms, and its type", w.seen(), witnessNotes{1, 0})
		r.check(sender.Send(1))
		equal(r, "a packet that waits, and its type", w.seen(), witnessNotes{2, monotonic})
	})
}
