package loader

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/weir/weir/internal/core/compile"
	"github.com/weir/weir/internal/kernel/datapath"
	"github.com/weir/weir/policer"
)

// Explain returns the bans of an address, and its flows under each rule. A rule whose flows are
// just an address has one for it even before it has sent anything.
func (a *Attachment) Explain(address netip.Addr) (Explanation, error) {
	if !address.IsValid() {
		return Explanation{}, errorOf(policer.ErrInvalid, "there is no address to explain")
	}
	e := Explanation{Address: address.Unmap().WithZone(""), Bans: []policer.Ban{}, Flows: []FlowExplanation{}}
	bans, err := a.BansCovering(e.Address)
	if err != nil {
		return Explanation{}, err
	}
	e.Bans = append(e.Bans, bans...)
	err = a.withTables(func(tables *datapath.Datapath) error {
		policy, err := datapath.StoredPolicy(tables.Program())
		if err != nil {
			return kernelError("read the running policy", err)
		}
		stats, err := tables.Stats()
		if err != nil {
			return err
		}
		for _, rule := range withoutEnded(policy).Rules {
			flows, err := explainRule(tables, rule, stats.Pools, e.Address)
			if err != nil {
				return err
			}
			e.Flows = append(e.Flows, flows...)
		}
		return nil
	})
	return e, err
}

func explainRule(tables *datapath.Datapath, rule policer.Rule, pools []policer.PoolStats, address netip.Addr) (explained []FlowExplanation, err error) {
	if rule.Per&(policer.PerSrc|policer.PerDst) == 0 {
		return nil, nil
	}
	has := func(f policer.Flow) bool { return f.Src.Contains(address) || f.Dst.Contains(address) }
	flows, err := flowsOf(tables, &rule, address, has)
	if err != nil {
		return nil, err
	}
	rule.Overrides = slices.DeleteFunc(slices.Clone(rule.Overrides), func(o policer.Override) bool { return !slices.ContainsFunc(o.Flows, has) })
	rule = rule.WithDefaults()
	questions := make([]datapath.Question, len(flows))
	for i, flow := range flows {
		e, terms := explainTerms(&rule, flow)
		e.explainShare(&rule, &terms, pools)
		questions[i] = datapath.Question{Flow: flow, Limit: compile.NewRuleLimits(&rule).Of(&terms)}
		if e.Allowance = questions[i].Limit.Allowance; e.Group != "" {
			questions[i].Flow = policer.Flow{Group: e.Group}
		}
		explained = append(explained, e)
	}
	standings, err := tables.Standings(rule.Name, questions)
	for i, s := range standings {
		e := &explained[i]
		e.Matched, e.Exceeded, e.PenaltyLeft, e.AllowanceLeft = s.Matched, s.Exceeded, s.PenaltyLeft, s.Left
		if e.Blocked || e.Exempt || e.PenaltyLeft > 0 {
			e.NowPerSecond, e.AllowanceLeft, e.HeldByTotal = 0, 0, false
		}
		if s.InAccount || len(e.Pools) == 0 {
			// The counters run on while they are read.
			byTotal := policer.Count{Packets: min(s.ByTotal.Packets, s.Exceeded.Packets), Bytes: min(s.ByTotal.Bytes, s.Exceeded.Bytes)}
			e.ByTotal, e.ByOwnTerms = &byTotal, &policer.Count{Packets: s.Exceeded.Packets - byTotal.Packets, Bytes: s.Exceeded.Bytes - byTotal.Bytes}
		}
	}
	return explained, err
}

// flowsOf returns the rule's flows that have the address.
func flowsOf(tables *datapath.Datapath, rule *policer.Rule, address netip.Addr, has func(policer.Flow) bool) (flows []policer.Flow, err error) {
	if rule.Per == policer.PerSrc || rule.Per == policer.PerDst {
		matched := rule.Match.Src
		if rule.Per == policer.PerDst {
			matched = rule.Match.Dst
		}
		if len(matched) > 0 && !slices.ContainsFunc(matched, func(p netip.Prefix) bool { return p.Contains(address) }) {
			return nil, nil
		}
		flow, err := rule.ParseFlow(address.String())
		return []policer.Flow{flow}, err
	}
	found := map[policer.Flow]bool{}
	note := func(f policer.Flow) {
		if has(f) && !found[f] {
			found[f], flows = true, append(flows, f)
		}
	}
	// The members of a group are not listed by themselves.
	for i := range rule.Overrides {
		for _, f := range rule.Overrides[i].Flows {
			note(f)
		}
	}
	err = tables.Flows(rule.Name, func(f policer.FlowStats) error {
		note(f.Flow)
		return nil
	})
	slices.SortFunc(flows, func(a, b policer.Flow) int { return cmp.Compare(a.String(), b.String()) })
	return flows, err
}

// explainTerms finds the flow's override in a rule that has its defaults. It also returns the terms
// that limit the flow, or would without its block.
func explainTerms(rule *policer.Rule, flow policer.Flow) (FlowExplanation, policer.Override) {
	type candidate struct {
		name policer.Flow
		*policer.Override
	}
	var around []candidate
	for i := range rule.Overrides {
		for _, name := range rule.Overrides[i].Flows {
			if covers(name, flow) {
				around = append(around, candidate{name, &rule.Overrides[i]})
			}
		}
	}
	slices.SortFunc(around, func(a, b candidate) int {
		return cmp.Or(b.name.Src.Bits()-a.name.Src.Bits(), b.name.Dst.Bits()-a.name.Dst.Bits(), b.Until.Compare(a.Until))
	})
	e := FlowExplanation{FlowStats: policer.FlowStats{Rule: rule.Name, Flow: flow}, InBytes: rule.Rate.InBytes()}
	if len(around) > 0 {
		first := around[0]
		e.Override, e.Until, e.Blocked, e.Exempt, e.Group = first.name, first.Until, first.Block, first.Exempt, first.Group
		if (e.Blocked || e.Exempt) && e.Group == "" && len(around) > 1 && around[1].name == first.name {
			e.Group = around[1].Group
		}
	}
	terms := policer.Override{Rate: rule.Rate, Burst: rule.Burst}
	if i := slices.IndexFunc(around, func(c candidate) bool { return c.Rate != policer.Rate{} }); i >= 0 {
		terms = *around[i].Override
	}
	if e.Rate, e.Weight = terms.Rate.String(), terms.Weight; terms.Guarantee != (policer.Rate{}) {
		e.Guarantee = terms.Guarantee.String()
	}
	return e, terms
}

func covers(name, flow policer.Flow) bool {
	within := func(inner, outer netip.Prefix) bool {
		return inner == outer || outer.Bits() <= inner.Bits() && outer.Contains(inner.Addr())
	}
	if !within(flow.Src, name.Src) || !within(flow.Dst, name.Dst) {
		return false
	}
	name.Src, name.Dst = flow.Src, flow.Dst
	return name == flow
}

// explainShare fills in the flow's pools, and the rate that they leave it.
func (e *FlowExplanation) explainShare(rule *policer.Rule, terms *policer.Override, pools []policer.PoolStats) {
	own := perSecond(terms.Rate)
	e.NowPerSecond = own
	for name := terms.Pool; ; {
		if i := slices.IndexFunc(pools, func(p policer.PoolStats) bool { return p.Rule == rule.Name && p.Name == name }); i >= 0 {
			e.Pools = append(e.Pools, pools[i])
		}
		i := slices.IndexFunc(rule.Pools, func(p policer.Pool) bool { return p.Name == name })
		if i < 0 {
			break
		}
		name = rule.Pools[i].Pool
	}
	shares := float64(max(terms.Weight, 1))
	if rule.Share == policer.ShareByRate {
		shares *= own / perSecond(rule.Rate)
	}
	for _, pool := range e.Pools {
		e.NowPerSecond = min(e.NowPerSecond, pool.TotalPerSecond, max(shares*pool.SharePerSecond, perSecond(terms.Guarantee)))
	}
	// The two may differ by rounding alone.
	e.HeldByTotal = e.NowPerSecond < 0.999*own
}

func perSecond(rate policer.Rate) float64 {
	units, nanos := rate.Ratio()
	return float64(units) * float64(time.Second) / float64(max(nanos, 1))
}
