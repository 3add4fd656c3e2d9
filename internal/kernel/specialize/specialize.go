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
//     loads of the constants below. Each round of such a loop is a lane.
//   - A function that asks for own_lane is called inside such a loop only, and each lane gets a copy of it.
//   - A map that each lane has to itself is named inside such a loop or function only.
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
	ownLane   = firstLane + 2
)

// Facts are what is known of a program before it runs.
type Facts struct {
	// ConfigMap names a frozen map, and Config is its one value.
	ConfigMap string
	Config    []byte
	// Lanes bounds the rounds of an unrolled loop.
	Lanes int
	// LaneMaps are the maps that become InLane(name, lane) in each lane.
	LaneMaps []string
	// KeepOrder leaves slow paths where they are, to measure what moving them gains.
	KeepOrder bool
}

// InLane returns the name of a lane's own map or function.
func InLane(name string, lane int) string { return fmt.Sprint(name, lane) }

// Program returns the instructions, with the functions that they still call, fitted to the facts.
func Program(instructions asm.Instructions, facts Facts) (asm.Instructions, error) {
	for i := range instructions {
		if !isKnown(&instructions[i]) {
			return nil, fmt.Errorf("specialize: instruction %d has the unknown opcode %v", i, instructions[i].OpCode)
		}
	}
	sources := splitFunctions(instructions)
	clones := cloneLaneFunctions(sources, facts.Lanes)
	var program asm.Instructions
	needed := []string{instructions[0].Symbol()}
	for i := 0; i < len(needed); i++ {
		code, err := function(needed[i], sources, clones, &facts)
		if err != nil {
			return nil, fmt.Errorf("specialize %s: %w", needed[i], err)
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

func function(name string, sources map[string]asm.Instructions, clones laneClones, facts *Facts) (asm.Instructions, error) {
	source := sources[name]
	entry, err := foldFunction(source, clones[name], clones, facts)
	if err != nil {
		return nil, err
	}
	blocks := arrange(entry)
	prune(blocks, source, sources)
	code, err := assemble(blocks)
	for _, b := range blocks {
		spareBlocks.Put(b)
	}
	if err != nil {
		return nil, err
	}
	// The first instruction carries the function's name, type and first line.
	code[0] = code[0].WithSymbol(name).WithSource(source[0].Source())
	if signature := btf.FuncMetadata(&source[0]); signature != nil {
		named := *signature
		named.Name = name
		code[0] = btf.WithFuncMetadata(code[0], &named)
	}
	return code, nil
}

// Branches counts the conditional jumps of a program's main function.
func Branches(program asm.Instructions) (count int) {
	for _, ins := range splitFunctions(program)[program[0].Symbol()] {
		if isBranch(&ins) && ins.OpCode.JumpOp() != asm.Ja {
			count++
		}
	}
	return count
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
