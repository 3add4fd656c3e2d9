package loader

import (
	"fmt"

	"github.com/cilium/ebpf"

	"github.com/weir/weir/internal/core/compile"
	"github.com/weir/weir/internal/kernel/memory"
	"github.com/weir/weir/internal/text/figures"
	"github.com/weir/weir/policer"
)

// checkMemory refuses a policy that would not fit. The kernel does not: it goes on allocating,
// and has other processes killed to make room. kept is the running policy, or nil.
func checkMemory(p, kept *policer.Policy) error {
	cpus, err := ebpf.PossibleCPU()
	if err != nil {
		return fmt.Errorf("count the CPUs: %w", err)
	}
	need := compile.NewFootprint(p, cpus).Beside(kept, p)
	if free := memory.Free(); need > free {
		return fmt.Errorf("not enough memory: the policy takes %s and %s is free; lower max-flows (`weir check` shows what takes how much)",
			figures.Bytes(need), figures.Bytes(free))
	}
	return nil
}
