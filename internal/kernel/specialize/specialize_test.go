//go:build linux

package specialize

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"

	"github.com/weir/weir/internal/dev/testnet"
)

func TestALoopIsUnrolledWithEachLanesConstantsAndMap(t *testing.T) {
	config := func(r asm.Register) asm.Instruction { return asm.LoadMapValue(r, 0, 0).WithReference("config") }
	source := asm.Instructions{
		asm.Mov.Imm(asm.R7, 0).WithSymbol("main"),
		asm.LoadImm(asm.R6, firstLane, asm.DWord),
		config(asm.R2), // The loop starts here.
		asm.LoadMem(asm.R3, asm.R2, 0, asm.Byte),
		{OpCode: asm.JGE.Op(asm.RegSource), Dst: asm.R6, Src: asm.R3, Offset: 9},
		asm.Add.Reg(asm.R2, asm.R6),
		asm.LoadMem(asm.R2, asm.R2, 1, asm.Byte),
		asm.LoadMapPtr(asm.R1, 0).WithReference("table"),
		asm.FnMapLookupElem.Call(),
		asm.Add.Reg(asm.R7, asm.R6),
		asm.LoadImm(asm.R6, nextLane, asm.DWord),
		{OpCode: asm.Ja.Op(asm.ImmSource), Offset: -13},
		asm.Mov.Reg(asm.R0, asm.R7),
		asm.Return(),
	}
	got, err := Program(source, Facts{ConfigMap: "config", Config: []byte{2, 10, 20}, Lanes: 2, LaneMaps: []string{"table"}})
	want := asm.Instructions{
		asm.Mov.Imm(asm.R2, 10), asm.LoadMapPtr(asm.R1, 0).WithReference("table0"), asm.FnMapLookupElem.Call(),
		asm.Mov.Imm(asm.R2, 20), asm.LoadMapPtr(asm.R1, 0).WithReference("table1"), asm.FnMapLookupElem.Call(),
		asm.Mov.Imm(asm.R0, 1), asm.Return(),
	}
	if err != nil || !slices.EqualFunc(got, want, func(a, b asm.Instruction) bool {
		return a.OpCode == b.OpCode && a.Dst == b.Dst && a.Constant == b.Constant && a.Reference() == b.Reference()
	}) {
		t.Errorf("got %v and\n%vwant\n%v", err, got, want)
	}
	if _, err := Program(source, Facts{ConfigMap: "config", Config: []byte{3, 1, 2, 3}, Lanes: 2}); err == nil {
		t.Error("a loop of more rounds than there are lanes was accepted")
	}
}

func TestAnUnknownOpcodeIsRefused(t *testing.T) {
	for name, ins := range map[string]asm.Instruction{
		"signed load":        asm.LoadMemSX(asm.R0, asm.R1, 0, asm.Byte),
		"signed division":    asm.SDiv.Reg(asm.R0, asm.R1),
		"signed move":        asm.MovSX8.Reg(asm.R0, asm.R1),
		"address space cast": {OpCode: asm.Mov.Op(asm.RegSource), Offset: 1, Constant: 1},
		"byte swap":          asm.BSwap(asm.R0, asm.Word),
		"long jump":          {OpCode: asm.OpCode(asm.Jump32Class)},
		"may_goto":           {OpCode: 0xe5},
		"indirect jump":      {OpCode: 0x0d},
		"packet load":        asm.LoadAbs(0, asm.Byte),
		"acquiring load":     asm.LoadAcquire(asm.R0, asm.R1, asm.Word, 0),
	} {
		_, err := Program(asm.Instructions{asm.Mov.Imm(asm.R0, 0).WithSymbol("main"), ins, asm.Return()}, Facts{})
		if err == nil || !strings.Contains(err.Error(), "unknown opcode") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

// drawProgram mixes constants with the packet's length, which is not known before it runs.
func drawProgram(r *rand.Rand) asm.Instructions {
	register := func() asm.Register { return asm.R2 + asm.Register(r.IntN(5)) }
	constant := func() int64 {
		return []int64{0, 0, 1, -1, 2, 31, 32, 63, 1 << 31, -1 << 31, 1<<32 - 1, 1 << 32, int64(r.Uint64())}[r.IntN(13)]
	}
	spill := func() int16 { return -8 * int16(1+r.IntN(4)) }
	code := asm.Instructions{asm.LoadMem(asm.R2, asm.R1, 0, asm.Word).WithSymbol("main")}
	for reg := asm.R3; reg <= asm.R6; reg++ {
		code = append(code, asm.LoadImm(reg, constant(), asm.DWord), asm.StoreMem(asm.RFP, -8*int16(reg-asm.R2), reg, asm.DWord))
	}
	for range 30 {
		ins := asm.Instruction{Dst: register(), Src: register()}
		ops := []asm.ALUOp{asm.Add, asm.Sub, asm.Mul, asm.Div, asm.Mod, asm.Or, asm.And, asm.Xor, asm.LSh, asm.RSh, asm.ArSh, asm.Mov}
		jumps := []asm.JumpOp{asm.JEq, asm.JNE, asm.JGT, asm.JGE, asm.JLT, asm.JLE, asm.JSGT, asm.JSGE, asm.JSLT, asm.JSLE, asm.JSet}
		size := []asm.Size{asm.Word, asm.DWord}[r.IntN(2)]
		switch r.IntN(10) {
		case 0:
			code = append(code, asm.StoreMem(asm.RFP, spill(), ins.Src, size))
		case 1:
			code = append(code, asm.LoadMem(ins.Dst, asm.RFP, spill(), size))
		case 2:
			code = append(code, asm.LoadImm(ins.Dst, constant(), asm.DWord))
		case 6:
			code = append(code, asm.FetchAdd.Mem(asm.RFP, ins.Src, asm.DWord, spill()))
		case 5:
			code = append(code, asm.Mov.Reg(ins.Dst, ins.Src))
		case 3, 4:
			class := []asm.Class{asm.JumpClass, asm.Jump32Class}[r.IntN(2)]
			ins.OpCode, ins.Offset = asm.OpCode(class).SetJumpOp(jumps[r.IntN(len(jumps))]).SetSource(asm.RegSource), 2
			code = append(code, ins, asm.Instruction{OpCode: asm.Ja.Op(asm.ImmSource)}, asm.Add.Imm(register(), 7))
		default:
			class := []asm.Class{asm.ALUClass, asm.ALU64Class}[r.IntN(2)]
			ins.OpCode = asm.OpCode(class).SetALUOp(ops[r.IntN(len(ops))]).SetSource(asm.RegSource)
			code = append(code, ins)
		}
	}
	code = append(code, asm.Mov.Imm(asm.R0, 0))
	for reg := asm.R2; reg <= asm.R6; reg++ {
		code = append(code, asm.Mul.Imm(asm.R0, 31), asm.Add.Reg(asm.R0, reg), asm.RSh.Imm(reg, 32), asm.Xor.Reg(asm.R0, reg))
	}
	return append(code, asm.Return())
}

// The kernel runs each drawn program as it was and as it became.
func TestResultsAreThoseOfTheOriginal(t *testing.T) {
	testnet.RequireRoot(t)
	run := func(code asm.Instructions) (results []byte) {
		program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.SchedCLS, Instructions: code, License: "MIT"})
		if err != nil {
			t.Fatalf("%v\n%v", err, code)
		}
		defer program.Close()
		for _, length := range []int{32, 63, 1000} {
			result, err := program.Run(&ebpf.RunOptions{Data: make([]byte, length)})
			if err != nil {
				t.Fatal(err)
			}
			results = binary.BigEndian.AppendUint32(results, result)
		}
		return results
	}
	var before, after int
	for seed := range uint64(150) {
		source := drawProgram(rand.New(rand.NewPCG(seed, 0)))
		fitted, err := Program(source, Facts{})
		if err != nil {
			t.Fatal(err)
		}
		if got, want := run(fitted), run(source); !slices.Equal(got, want) {
			t.Fatalf("seed %d: got %x from\n%vwant %x from\n%v", seed, got, fitted, want, source)
		}
		before, after = before+len(source), after+len(fitted)
	}
	if 3*after > 2*before {
		t.Errorf("%d instructions of %d are left, although many had known results", after, before)
	}
}

func TestEachLaneCallsItsOwnCopyOfAFunction(t *testing.T) {
	source := asm.Instructions{
		asm.LoadImm(asm.R6, firstLane, asm.DWord).WithSymbol("main"),
		{OpCode: asm.JGE.Op(asm.ImmSource), Dst: asm.R6, Constant: 2, Offset: 5},
		asm.Call.Label("own"),
		asm.Call.Label("shared"),
		asm.LoadImm(asm.R6, nextLane, asm.DWord),
		{OpCode: asm.Ja.Op(asm.ImmSource), Offset: -6},
		asm.Return(),

		asm.LoadImm(asm.R2, ownLane, asm.DWord).WithSymbol("own"),
		asm.LoadMapPtr(asm.R1, 0).WithReference("table"),
		asm.FnMapLookupElem.Call(),
		asm.Return(),

		asm.Mov.Imm(asm.R0, 0).WithSymbol("shared"),
		asm.Return(),
	}
	got, err := Program(source, Facts{Lanes: 3, LaneMaps: []string{"table"}})
	if err != nil {
		t.Fatal(err)
	}
	functions := splitFunctions(got)
	var calls []string
	for _, ins := range functions["main"] {
		calls = append(calls, ins.Reference())
	}
	if want := []string{"own0", "shared", "own1", "shared", ""}; !slices.Equal(calls, want) || len(functions) != 4 {
		t.Fatalf("got\n%v", got)
	}
	for lane := range 2 {
		if own := functions[InLane("own", lane)]; own[0].Constant != int64(lane) || own[1].Reference() != InLane("table", lane) {
			t.Errorf("lane %d has\n%v", lane, own)
		}
	}
}
