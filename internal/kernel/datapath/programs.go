//go:build linux

package datapath

import (
	"github.com/weir/weir/internal/core/compile"
	"github.com/weir/weir/internal/core/table"
	"github.com/weir/weir/internal/packet"
	"github.com/weir/weir/policer"
)

// shortPolicyRules is the most rules that an unrolled program takes.
const shortPolicyRules = 2

// programFor names the fastest program of bpf/weir.h that can run the policy.
func programFor(p *compile.Program) string {
	switch {
	case len(p.Rules) > shortPolicyRules:
		return "many_rules"
	case len(p.Rules) == shortPolicyRules:
		return "two_rules"
	case len(p.Rules) == 1 && isPlain(&p.Rules[0]) && matchesEveryUsualPacket(p):
		return "plain_rule"
	}
	return "one_rule"
}

// isPlain holds a rule to what judge_plain assumes. A leaky bucket that drops gives a token bucket's verdicts.
func isPlain(r *compile.Rule) bool {
	return r.Kind == compile.Limiting && r.SlotShift == table.NarrowSlot && !r.StartEmpty && r.Action == policer.ActionDrop &&
		(r.Algorithm == compile.TokenBucket || r.Algorithm == compile.LeakyBucket) &&
		(r.Key.Fields == policer.PerSrc || r.Key.Fields == policer.PerDst)
}

func matchesEveryUsualPacket(p *compile.Program) bool {
	for _, flags := range []packet.Flags{0, packet.HasPorts, packet.HasPorts | packet.SYN} {
		if p.Classifier.ByFlags[packet.HasIP|flags][0] == 0 {
			return false
		}
	}
	return p.Classifier.Fields == 0
}
