package replay

import (
	"fmt"
	"math"
	"runtime"
	"runtime/debug"

	"github.com/weir/weir/cmd/weir/internal/trial"
	"github.com/weir/weir/internal/core/compile"
	"github.com/weir/weir/internal/kernel/memory"
	"github.com/weir/weir/internal/text/figures"
	"github.com/weir/weir/policer"
)

// engineBytes returns the most memory that one engine takes for the policy. While it compiles the
// overrides it holds them several times over, as copies of the policy and as garbage.
func engineBytes(policy *policer.Policy) uint64 {
	const overrideCopies = 5
	f := compile.NewFootprint(policy, runtime.NumCPU())
	return f.Total() + overrideCopies*f.Overrides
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

// startFirst starts the policy's own engine, and refuses a replay that would not fit with one more
// for each swept rate. They are counted together beforehand, since a table takes up its memory
// only as it fills. spareBytes is what will be left for the heap.
func (e *engines) startFirst(policy *policer.Policy, sweptRates uint64) (engine trial.Engine, spareBytes uint64, err error) {
	if err := policy.Validate(); err != nil {
		return nil, 0, err
	}
	freeHeap := usable(memory.FreeForHeap())
	free := freeHeap
	if !e.inUserspace() {
		free = usable(memory.Free())
	}
	if err := checkFit(engineBytes(policy), sweptRates, free); err != nil {
		return nil, 0, err
	}
	// Each engine also keeps its own copy of the policy, whose size is best learnt by measuring.
	before := liveHeapBytes()
	engine, err = e.start(policy)
	if err != nil {
		return nil, 0, err
	}
	each := max(before, liveHeapBytes()) - before
	runtime.KeepAlive(policy)
	if err := checkFit(each, sweptRates, freeHeap); err != nil {
		return nil, 0, err
	}
	return engine, freeHeap - each*(1+sweptRates), nil
}

func liveHeapBytes() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

func checkFit(eachBytes, sweptRates, freeBytes uint64) error {
	switch all := eachBytes * (1 + sweptRates); {
	case eachBytes > freeBytes:
		return fmt.Errorf("not enough memory: the policy takes %s and %s is free; lower max-flows (`weir check` shows what takes how much)",
			figures.Bytes(eachBytes), figures.Bytes(freeBytes))
	case all > freeBytes:
		return fmt.Errorf("not enough memory: the policy takes %s and as much again for each swept rate, %s in all, and %s is free; "+
			"sweep fewer rates at a time, or lower max-flows", figures.Bytes(eachBytes), figures.Bytes(all), figures.Bytes(freeBytes))
	}
	return nil
}
