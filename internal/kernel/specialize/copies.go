package specialize

import "github.com/cilium/ebpf/asm"

// Copy propagation makes an instruction use the original of a copied register or spill:
//
//	before                   after
//	r2 = r6                  r2 = r6
//	r2 += 64                 r2 += 64
//	r3 = *(u64 *)(r2 + 8)    r3 = *(u64 *)(r6 + 72)

// A copied register equals another plus an offset, or a spilled value, for as long as neither changes.
// Unrolling leaves many such copies, and using the original lets them be pruned.
type copied struct {
	// of is the other register, plus one. spill is the offset in the frame, or zero.
	of     asm.Register
	offset int16
	spill  int16
}

// forget notes that a register has changed.
func (s *state) forget(r asm.Register) {
	s.copies[r] = copied{}
	for i := range s.copies {
		if s.copies[i].of == r+1 {
			s.copies[i].of, s.copies[i].offset = 0, 0
		}
	}
}

// useOriginal makes a base register and its offset name the original of a copy.
func (s *state) useOriginal(base *asm.Register, offset *int16) {
	if c := s.copies[*base]; c.of != 0 && int(*offset+c.offset) == int(*offset)+int(c.offset) {
		*base, *offset = c.of-1, *offset+c.offset
	}
}

// followCopies rewrites a folded instruction to use originals, and reports whether it is still needed.
func (f *folding) followCopies(ins *asm.Instruction, s *state) bool {
	class, isSpill := ins.OpCode.Class(), ins.Offset < f.spillsBelow
	switch {
	case class.IsJump():
		for r := asm.R0; r <= asm.R5; r++ {
			s.forget(r)
		}
		return true
	case class.IsStore() && ins.OpCode.Mode() == asm.AtomicMode:
		s.forget(asm.R0)
		s.forget(ins.Src)
		if ins.Dst != asm.RFP {
			return true
		}
		fallthrough
	case class.IsStore() && ins.Dst == asm.RFP:
		for i := range s.copies {
			if s.copies[i].spill == ins.Offset&^7 {
				s.copies[i].spill = 0
			}
		}
		if isSpill && ins.OpCode == asm.StoreMemOp(asm.DWord) {
			s.copies[ins.Src].spill = ins.Offset
		}
		return true
	case class.IsStore():
		s.useOriginal(&ins.Dst, &ins.Offset)
		return true
	case class == asm.LdXClass && ins.Src != asm.RFP:
		s.useOriginal(&ins.Src, &ins.Offset)
	}

	var now copied
	if ins.OpCode == asm.LoadMemOp(asm.DWord) && ins.Src == asm.RFP && isSpill {
		now.spill = ins.Offset
		for r, c := range s.copies {
			if c.spill == now.spill {
				ins.OpCode, ins.Src, ins.Offset = asm.Mov.Op(asm.RegSource), asm.Register(r), 0
			}
		}
		if ins.Src == ins.Dst {
			return false
		}
	}
	switch was := s.copies[ins.Dst]; {
	case ins.OpCode == asm.Mov.Op(asm.RegSource) && ins.Src == ins.Dst:
		return true
	case ins.OpCode == asm.Mov.Op(asm.RegSource) && ins.Src != asm.RFP:
		now = s.copies[ins.Src]
		switch {
		case now.of == ins.Dst+1 && now.offset == 0:
			return false
		case now.of == 0 || now.of == ins.Dst+1:
			now.of, now.offset = ins.Src+1, 0
		case now.offset == 0:
			ins.Src = now.of - 1
		}
	case ins.OpCode == asm.Add.Op(asm.ImmSource) && was.of != 0 && int64(was.offset+int16(ins.Constant)) == int64(was.offset)+ins.Constant:
		now = copied{of: was.of, offset: was.offset + int16(ins.Constant)}
	}
	s.forget(ins.Dst)
	s.copies[ins.Dst] = now
	return true
}
