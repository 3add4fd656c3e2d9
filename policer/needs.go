package policer

import "github.com/weir/weir/internal/input"

// A need is what a rule with a rate must be for a key to make sense.
type need struct {
	what string
	met  func(*Rule) bool
}

var (
	needsRate          = &need{"a rate", func(*Rule) bool { return true }}
	needsAddress       = &need{"src or dst in per", func(r *Rule) bool { return r.Per.hasAddress() }}
	needsFlows         = &need{"a per other than all", func(r *Rule) bool { return r.Per != PerAll }}
	needsByteRate      = &need{"a rate in bits or bytes", func(r *Rule) bool { return r.ceiling().bytes }}
	needsTotal         = &need{"a total", func(r *Rule) bool { return r.Total != Rate{} }}
	needsSharing       = &need{"a total or pools", (*Rule).shares}
	needsBucket        = &need{"algorithm token-bucket or leaky-bucket", func(r *Rule) bool { return r.isBucket() }}
	needsWindow        = &need{"algorithm fixed-window or sliding-window", func(r *Rule) bool { return !r.isBucket() }}
	needsTokenBucket   = &need{"algorithm token-bucket", func(r *Rule) bool { return r.Algorithm == TokenBucket }}
	needsSlidingWindow = &need{"algorithm sliding-window", func(r *Rule) bool { return r.Algorithm == SlidingWindow }}
	needsTokenDelay    = &need{"algorithm token-bucket with action delay", func(r *Rule) bool {
		return r.Algorithm == TokenBucket && r.Action.Kind == ActionDelay
	}}
)

// check says why the key of that name makes no sense for the rule, if it does not.
func (n *need) check(name string, r *Rule) error {
	switch {
	case n == nil:
		return nil
	case r.Exempt:
		return input.Errorf("%s makes no sense for an exempt rule, which limits nothing: remove one of the two", name)
	case r.Block:
		return input.Errorf("%s makes no sense for a block rule, which drops everything: remove one of the two", name)
	case !n.met(r):
		return input.Errorf("%s needs %s: change that, or remove %[1]s", name, n.what)
	}
	return nil
}
