//go:build linux

package datapath

import (
	"runtime"

	"github.com/weir/weir/internal/core/classify"
	"github.com/weir/weir/internal/core/compile"
)

// config is the program's read-only data. It has the layout of struct config in bpf/types.h.
type config struct {
	Seed                                        compile.Seed
	Stamp, RuleCount, MaxShapes                 uint32
	NamedRules                                  [shortPolicyRules]uint32
	Algorithms, Actions                         uint8
	HasExempt, HasGroups, Monitor, DropUnparsed bool
	Egress, NoEthernet, WeaklyOrdered, Testing  bool
	Rules                                       [classify.MaxRules]compile.Rule
	ByLockRank                                  [classify.MaxRules]uint8
	Classifier                                  classify.Index
}

// weaklyOrdered says that the CPU may reorder loads or stores, so the program needs barriers.
var weaklyOrdered = runtime.GOARCH != "amd64"

func newConfig(p *compile.Program, target Target, testing bool) config {
	c := config{
		Seed: p.Seed, Stamp: p.Stamp(false), RuleCount: uint32(len(p.Rules)),
		Monitor: p.Monitor, DropUnparsed: p.DropUnparsed,
		Egress: target.Egress, NoEthernet: target.NoEthernet, WeaklyOrdered: weaklyOrdered, Testing: testing,
		Classifier: p.Classifier.Index,
	}
	for i, rule := range p.Rules {
		c.Rules[i], c.ByLockRank[rule.LockRank] = rule, uint8(i)
		c.HasExempt = c.HasExempt || rule.Kind == compile.Exempting
		c.HasGroups = c.HasGroups || len(p.Groups[i]) > 0
		c.MaxShapes = max(c.MaxShapes, rule.Shapes[0], rule.Shapes[1])
		if rule.Kind == compile.Limiting {
			c.Algorithms |= 1 << rule.Algorithm
			c.Actions |= 1 << rule.Action
		}
	}
	return c
}
