package policer

import (
	"cmp"
	"math"
	"net/netip"
	"slices"
	"strconv"

	"github.com/weir/weir/internal/input"
)

// A promise is the guarantee of one flow or group, in units a nanosecond, and where it is kept.
type promise struct {
	amount float64
	pool   string
}

func (r Rate) perNanosecond() float64 { return float64(r.units) / float64(r.nanos) }

// guaranteeSums adds up the guarantees under each of a rule's totals.
type guaranteeSums struct {
	rule   *Rule
	tree   *poolTree
	all    float64
	inPool []float64
}

// checkGuarantees blames the first override with which a total has promised more than it holds.
func (r *Rule) checkGuarantees(from *origin, tree *poolTree) error {
	if !r.shares() {
		return nil
	}
	// A timed override lies over its flow's lasting one, so only the larger of the two counts.
	under := map[Flow]promise{}
	for i := range r.Overrides {
		if o := &r.Overrides[i]; o.Guarantee != (Rate{}) && !o.Until.IsZero() {
			for _, f := range o.Flows {
				under[f] = promise{}
			}
		}
	}
	sums := guaranteeSums{rule: r, tree: tree, inPool: make([]float64, len(r.Pools))}
	groups := map[string]promise{}
	for _, timed := range []bool{false, true} {
		for i := range r.Overrides {
			o := &r.Overrides[i]
			if o.Guarantee == (Rate{}) || o.Until.IsZero() == timed {
				continue
			}
			for _, f := range o.Flows {
				flows, group := r.flowsUnder(f), cmp.Or(o.Group, f.Group)
				if _, counted := groups[group]; counted || timed && isGroup(f) {
					continue
				}
				if group != "" {
					flows, groups[group] = 1, promise{o.Guarantee.perNanosecond(), o.Pool}
				}
				p := promise{flows * o.Guarantee.perNanosecond(), o.Pool}
				hidden, covered := under[f]
				if !timed {
					hidden = promise{}
					if covered {
						under[f] = p
					}
				}
				if err := sums.add(p, hidden); err != nil {
					if flows > 1 {
						err = input.Errorf("%w (each of the %.0f flows under %s has this guarantee, unless they are a group)",
							err, flows, f)
					}
					return r.overrideFault(from, i, err)
				}
			}
		}
	}
	return sums.addTimedGroups(from, groups)
}

// addTimedGroups comes last, since any member's override may give the lasting promise that a timed one lies over.
func (s *guaranteeSums) addTimedGroups(from *origin, lasting map[string]promise) error {
	for i := range s.rule.Overrides {
		o := &s.rule.Overrides[i]
		if o.Guarantee == (Rate{}) || o.Until.IsZero() {
			continue
		}
		for _, f := range o.Flows {
			if !isGroup(f) {
				continue
			}
			if err := s.add(promise{o.Guarantee.perNanosecond(), o.Pool}, lasting[f.Group]); err != nil {
				return s.rule.overrideFault(from, i, err)
			}
		}
	}
	return nil
}

// flowsUnder returns how many of the rule's flows a name covers.
func (r *Rule) flowsUnder(f Flow) float64 {
	freeBits := 0
	for _, prefix := range [...]netip.Prefix{f.Src, f.Dst} {
		if prefix.IsValid() {
			freeBits += r.prefixLength(prefix.Addr()) - prefix.Bits()
		}
	}
	return math.Ldexp(1, freeBits)
}

// add counts a promise that lies over another, which is counted already and may be zero.
func (s *guaranteeSums) add(p, hidden promise) error {
	extra := max(p.amount-hidden.amount, 0)
	var common []int
	if hidden.amount > 0 {
		common = slices.Collect(s.tree.upFrom(hidden.pool))
	}
	for i := range s.tree.upFrom(p.pool) {
		if slices.Contains(common, i) {
			s.inPool[i] += extra
		} else {
			s.inPool[i] += p.amount
		}
		if pool := &s.rule.Pools[i]; exceeds(s.inPool[i], pool.Total) {
			return overpromised(s.inPool[i], pool.Total, "pool "+input.Quote(pool.Name))
		}
	}
	s.all += extra
	if s.rule.Total != (Rate{}) && exceeds(s.all, s.rule.Total) {
		return overpromised(s.all, s.rule.Total, "the rule")
	}
	return nil
}

// exceeds allows for the rounding in a sum of a million terms, so that guarantees may fill a total exactly.
func exceeds(sum float64, total Rate) bool { return sum > total.perNanosecond()*(1+1e-9) }

func overpromised(sum float64, total Rate, whose string) error {
	percent := strconv.FormatFloat(math.Ceil(1e4*sum/total.perNanosecond()-1e-6)/100, 'f', -1, 64)
	return input.Errorf("with this one, guarantees add up to %s%% of the total of %s, %s: lower them, or raise the total",
		percent, whose, total)
}
