package specialize

import (
	"slices"

	"github.com/cilium/ebpf/asm"
)

// Frame packing gives spills the highest free places. Here the first is dead before the second is stored:
//
//	before                      after
//	*(u64 *)(r10 - 200) = r1    *(u64 *)(r10 - 8) = r1
//	r3 = *(u64 *)(r10 - 200)    r3 = *(u64 *)(r10 - 8)
//	*(u64 *)(r10 - 320) = r2    *(u64 *)(r10 - 8) = r2

// packFrame moves spilled registers together, and lets those that are never live at once share a
// place. Linux gives a whole chain of calls 512 bytes, and the compiler sized each frame for all
// of the code that has since been removed.
func (p *pruning) packFrame(blocks []*block) {
	// A word is two cells, which move together.
	const words, wordBytes = frameBytes / 8, 8
	wordOf := func(ins *asm.Instruction) (word int, isSpill bool) {
		class := ins.OpCode.Class()
		inFrame := class.IsStore() && ins.Dst == asm.RFP || class == asm.LdXClass && ins.Src == asm.RFP
		return cellAt(ins.Offset) / 2, inFrame && ins.Offset < p.spillsBelow&^(wordBytes-1)
	}
	var used [words]bool
	var liveAtStore [words]cells
	for _, b := range blocks {
		live := b.liveAtEnd()
		for i := len(b.code) - 1; i >= 0; i-- {
			if word, isSpill := wordOf(&b.code[i]); isSpill {
				used[word] = true
				if b.code[i].OpCode.Class().IsStore() {
					liveAtStore[word].add(&live)
				}
			}
			p.isNeeded(&b.code[i], &live)
		}
	}
	overwrites := func(a, b int) bool { return liveAtStore[a].frame[2*b/64]>>(2*b%64)&3 != 0 }

	var sharers [words][]int
	var movedTo [words]int
	top := cellAt(p.spillsBelow)/2 - 1
	for word := top; word >= 0; word-- {
		if !used[word] {
			continue
		}
		place := top
		for slices.ContainsFunc(sharers[place], func(other int) bool { return overwrites(word, other) || overwrites(other, word) }) {
			place--
		}
		sharers[place], movedTo[word] = append(sharers[place], word), place
	}
	for _, b := range blocks {
		for i := range b.code {
			if word, isSpill := wordOf(&b.code[i]); isSpill {
				b.code[i].Offset += int16((movedTo[word] - word) * wordBytes)
			}
		}
	}
}
