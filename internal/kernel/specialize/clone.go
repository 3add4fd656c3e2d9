package specialize

import (
	"maps"
	"slices"

	"github.com/cilium/ebpf/asm"
)

// Function cloning gives each lane its own copy of a function that asks for its lane. In the second lane:
//
//	before                  after
//	call look               call look1
//	look: r6 = own_lane     look1: r6 = 1
//	  r1 = &flows             r1 = &flows1

// laneClones holds the lane of each copy, by its name.
type laneClones map[string]int

// cloneLaneFunctions adds the copies to the functions.
func cloneLaneFunctions(functions map[string]asm.Instructions, lanes int) laneClones {
	asksForLane := func(ins asm.Instruction) bool { return ins.IsConstantLoad(asm.DWord) && ins.Constant == ownLane }
	clones := laneClones{}
	for name, source := range maps.Clone(functions) {
		if !slices.ContainsFunc(source, asksForLane) {
			continue
		}
		for lane := range lanes {
			functions[InLane(name, lane)] = source
			clones[InLane(name, lane)] = lane
		}
	}
	return clones
}

// callOwn makes a call go to the lane's copy of the function, if it has one.
func (c laneClones) callOwn(call asm.Instruction, lane int) asm.Instruction {
	name := InLane(call.Reference(), lane)
	if _, isCloned := c[name]; isCloned {
		return call.WithReference(name)
	}
	return call
}
