package loader

import (
	"fmt"
	"slices"

	"github.com/weir/weir/internal/core/compile"
	"github.com/weir/weir/internal/kernel/memory"
	"github.com/weir/weir/internal/text/figures"
	"github.com/weir/weir/policer"
)

// checkMemory refuses tables that would not fit. The kernel does not: it goes on allocating,
// and has other processes killed to make room. kept is the running policy, or nil.
func checkMemory(p, kept *policer.Policy) error {
	var need uint64
	for _, r := range p.Rules {
		if kept == nil || !slices.ContainsFunc(kept.Rules, func(old policer.Rule) bool { return compile.KeepsFlows(old, r) }) {
			need += compile.TableBytes(r)
		}
	}
	if free := memory.Free(); need > free {
		return fmt.Errorf("not enough memory: the flow tables take %s and %s is free; lower max-flows (`weir check` shows what each rule takes)",
			figures.Bytes(need), figures.Bytes(free))
	}
	return nil
}
