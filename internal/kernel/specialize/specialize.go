// Package specialize fits a compiled BPF program to one policy, just before it is loaded.
//
// The C source reads every parameter from a block of constants, and has one loop over the rules
// for each step of judging. This package writes those constants into the instructions, removes the
// code that they make useless, and unrolls the loops, so that each rule runs as if it had been
// written by hand. The kernel's verifier would remove dead branches too, but slowly, and it keeps
// the loads and the arithmetic.
//
// Nothing here knows what the program does. It relies on these habits of the C source:
//
//   - A loop to be unrolled counts with first_lane and next_lane of bpf/lanes.h, which compile to
//     loads of the two constants below. Each round of such a loop is a lane.
//   - A map that each lane has to itself is named inside such a loop only.
//   - A jump to the next instruction marks a way that is seldom taken, and a move of a register to
//     itself marks a value that must be loaded although nothing uses it. See bpf/types.h.
package specialize

import (
	"fmt"
	"slices"

	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"
)

// The constants that stand for a loop's counter.
const (
	firstLane = 0x6c616e6500000000
	nextLane  = firstLane + 1
)

// Facts are what is known of a program before it runs.
type Facts struct {
	// ConfigMap names a frozen map, and Config is its one value.
	ConfigMap string
	Config    []byte
	// Lanes bounds the rounds of an unrolled loop.
	Lanes int
	// LaneMaps are the maps that become LaneMap(name, lane) in each lane.
	LaneMaps []string
	// KeepCopies and KeepOrder each leave a pass out, to measure what it gains.
	KeepCopies, KeepOrder bool
}

// LaneMap returns the name of a lane's own map.
func LaneMap(name string, lane int) string { return fmt.Sprint(name, lane) }

// Program returns the instructions, with the functions that they still call, fitted to the facts.
func Program(instructions asm.Instructions, facts Facts) (asm.Instructions, error) {
	for i := range instructions {
		if !isKnown(&instructions[i]) {
			return nil, fmt.Errorf("specialize: instruction %d has the unknown opcode %v", i, instructions[i].OpCode)
		}
	}
	sources := splitFunctions(instructions)
	var program asm.Instructions
	needed := []string{instructions[0].Symbol()}
	for i := 0; i < len(needed); i++ {
		entry, err := foldFunction(sources[needed[i]], &facts)
		if err != nil {
			return nil, fmt.Errorf("specialize %s: %w", needed[i], err)
		}
		blocks := arrange(entry)
		prune(blocks, sources[needed[i]], sources)
		code, err := assemble(blocks)
		if err != nil {
			return nil, fmt.Errorf("specialize %s: %w", needed[i], err)
		}
		// The first instruction carries the function's name, type and first line.
		first := &sources[needed[i]][0]
		code[0] = code[0].WithSymbol(needed[i]).WithSource(first.Source())
		if signature := btf.FuncMetadata(first); signature != nil {
			code[0] = btf.WithFuncMetadata(code[0], signature)
		}
		for _, called := range code.FunctionReferences() {
			if !slices.Contains(needed, called) {
				needed = append(needed, called)
			}
		}
		program = append(program, code...)
	}
	return program, nil
}

func splitFunctions(instructions asm.Instructions) map[string]asm.Instructions {
	functions := map[string]asm.Instructions{}
	end := len(instructions)
	for i := end - 1; i >= 0; i-- {
		if name := instructions[i].Symbol(); name != "" {
			functions[name], end = instructions[i:end], i
		}
	}
	return functions
}
