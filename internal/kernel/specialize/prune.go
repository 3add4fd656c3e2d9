package specialize

import (
	"slices"

	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"
)

// Dead code elimination removes what nothing reads, spills included. Here only r0 is read afterwards:
//
//	before                    after
//	r2 = 1500
//	*(u64 *)(r10 - 8) = r2
//	r0 = 2                    r0 = 2

// cells is a set of registers and of cells of the frame.
type cells struct {
	registers uint16
	frame     [frameBytes / cellBytes / 64]uint64
}

func (c *cells) add(other *cells) {
	c.registers |= other.registers
	for i, word := range other.frame {
		c.frame[i] |= word
	}
}

// accessed returns the word of cells.frame that a load or store touches, and the bits in it.
func (c *cells) accessed(ins *asm.Instruction) (word *uint64, bits uint64) {
	cell := cellAt(ins.Offset)
	bits = 1
	if ins.OpCode.Size() == asm.DWord {
		bits = 3
	}
	return &c.frame[cell/64], bits << (cell % 64)
}

// A pruning removes the instructions of one function whose results nothing reads.
type pruning struct {
	spillsBelow int16
	functions   map[string]asm.Instructions
}

func prune(blocks []*block, source asm.Instructions, functions map[string]asm.Instructions) {
	p := pruning{lowestAddressTaken(source), functions}
	for changed := true; changed; {
		changed = false
		for _, b := range slices.Backward(blocks) {
			live := b.liveAtEnd()
			for i := len(b.code) - 1; i >= 0; i-- {
				p.isNeeded(&b.code[i], &live)
			}
			changed, b.live = changed || live != b.live, live
		}
	}
	for _, b := range blocks {
		live, kept := b.liveAtEnd(), len(b.code)
		for i := len(b.code) - 1; i >= 0; i-- {
			if p.isNeeded(&b.code[i], &live) {
				kept--
				b.code[kept] = b.code[i]
			}
		}
		b.code = b.code[kept:]
	}
	p.packFrame(blocks)
}

func (b *block) liveAtEnd() (live cells) {
	if b.next != nil {
		live = b.next.live
	}
	if b.taken != nil {
		live.add(&b.taken.live)
		live.registers |= 1<<b.jump.Dst | sourceRegister(&b.jump)
	}
	return live
}

func sourceRegister(ins *asm.Instruction) uint16 {
	if ins.OpCode.Source() == asm.RegSource {
		return 1 << ins.Src
	}
	return 0
}

// isNeeded takes what is live after an instruction, and leaves what is live before it.
func (p *pruning) isNeeded(ins *asm.Instruction, live *cells) bool {
	class, dst := ins.OpCode.Class(), uint16(1)<<ins.Dst
	switch {
	case ins.OpCode.JumpOp() == asm.Exit:
		live.registers |= 1 << asm.R0
		return true
	case class.IsJump():
		live.registers = live.registers&^(1<<asm.R6-1) | (1<<p.arguments(ins)-1)<<asm.R1
		return true
	case class.IsStore():
		return p.isNeededStore(ins, live)
	case ins.OpCode == asm.Mov.Op(asm.RegSource) && ins.Src == ins.Dst:
		live.registers |= dst
		return false
	case live.registers&dst == 0:
		return false
	case class == asm.LdXClass && ins.Src != asm.RFP:
		live.registers = live.registers&^dst | 1<<ins.Src
	case class == asm.LdXClass:
		word, bits := live.accessed(ins)
		*word |= bits
		live.registers &^= dst
	case class == asm.LdClass:
		live.registers &^= dst
	case ins.OpCode.ALUOp() == asm.Mov:
		live.registers = live.registers&^dst | sourceRegister(ins)
	case ins.OpCode.ALUOp() != asm.Swap:
		live.registers |= sourceRegister(ins)
	}
	return true
}

func (p *pruning) isNeededStore(ins *asm.Instruction, live *cells) bool {
	if ins.OpCode.Mode() == asm.AtomicMode {
		// A compare-and-swap also reads R0, and any of them reads the memory.
		live.registers |= 1 << asm.R0
		if ins.Dst == asm.RFP {
			word, bits := live.accessed(ins)
			*word |= bits
		}
	} else if ins.Dst == asm.RFP && ins.Offset < p.spillsBelow && ins.OpCode.Size().Sizeof() >= cellBytes {
		word, bits := live.accessed(ins)
		if *word&bits == 0 {
			return false
		}
		*word &^= bits
	}
	live.registers |= 1 << ins.Dst
	if ins.OpCode.Class() == asm.StXClass {
		live.registers |= 1 << ins.Src
	}
	return true
}

// helperArguments has the helpers that are called for usual packets. Others may read all five.
var helperArguments = map[asm.BuiltinFunc]int{asm.FnKtimeGetNs: 0, asm.FnXdpGetBuffLen: 1, asm.FnMapLookupElem: 2}

func (p *pruning) arguments(call *asm.Instruction) int {
	if n, known := helperArguments[asm.BuiltinFunc(call.Constant)]; known && call.IsBuiltinCall() {
		return n
	}
	if called := p.functions[call.Reference()]; call.IsFunctionCall() && btf.FuncMetadata(&called[0]) != nil {
		return len(btf.FuncMetadata(&called[0]).Type.(*btf.FuncProto).Params)
	}
	return 5
}
