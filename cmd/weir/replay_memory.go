package main

import (
	"fmt"
	"math"
	"runtime/debug"

	"github.com/weir/weir/internal/core/compile"
	"github.com/weir/weir/internal/kernel/memory"
	"github.com/weir/weir/internal/text/figures"
	"github.com/weir/weir/policer"
)

// engineBytes returns the memory that one engine takes for the policy.
func engineBytes(policy *policer.Policy) (bytes uint64) {
	for _, rule := range policy.Rules {
		bytes += compile.TableBytes(rule)
	}
	return bytes
}

// usable leaves an eighth of free memory for buffers, for garbage and for Go's runtime.
func usable(freeBytes uint64) uint64 { return freeBytes - freeBytes/8 }

// limitHeap has garbage collected before memory runs out. Left to itself, Go would wait until
// the garbage is as large as the flow tables.
func limitHeap() {
	if limit := usable(memory.FreeForHeap()); limit < math.MaxInt64 {
		debug.SetMemoryLimit(min(int64(limit), debug.SetMemoryLimit(-1)))
	}
}

// checkMemory refuses a replay whose engines would not fit: one for the policy and one for each
// swept rate. They are counted together, since a table takes up its memory only as it fills.
// It returns what is left for the heap.
func (e *replayEngines) checkMemory(policy *policer.Policy, sweptRates int) (spareBytes uint64, err error) {
	each, heap := engineBytes(policy), usable(memory.FreeForHeap())
	need, free := each*uint64(1+sweptRates), heap
	if !e.inUserspace() {
		free = usable(memory.Free())
	}
	switch {
	case need > free && each <= free:
		return 0, fmt.Errorf("not enough memory: the flow tables take %s for the policy and for each swept rate, %s in all, and %s is free; "+
			"sweep fewer rates at a time, or lower max-flows", figures.Bytes(each), figures.Bytes(need), figures.Bytes(free))
	case need > free:
		return 0, fmt.Errorf("not enough memory: the flow tables take %s and %s is free; lower max-flows (`weir check` shows what each rule takes)",
			figures.Bytes(each), figures.Bytes(free))
	}
	return min(heap, free-need), nil
}
