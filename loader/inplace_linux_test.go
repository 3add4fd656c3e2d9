package loader

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/policer"
)

func TestOverridesChangeWithoutANewProgram(t *testing.T) {
	const rule = "name: a, match: {proto: udp}, per: src, rate: 1/day, burst: 1, overrides: [{flow: 10.0.0.1, burst: 2}, "
	each(t, []place{atXDP, atEgress}, testnet.Options{}, func(r *rig) {
		a := r.attach(rule + "{flow: 10.0.0.2, group: g, burst: 3}, {flow: 10.0.0.3, group: g, burst: 3}]")
		id := r.programID(a)
		setBurst := func(named []string, burst uint64, flows ...string) error {
			return a.UpdateOverrides(map[string][]string{"a": named}, func(p *policer.Policy) error {
				for _, name := range flows {
					flow, err := p.Rules[0].ParseFlow(name)
					r.check(err)
					p.Rules[0].Overrides = append(p.Rules[0].Overrides,
						policer.Override{Flows: []policer.Flow{flow}, Burst: policer.Burst{Packets: burst}})
				}
				return nil
			})
		}

		r.check(a.UpdateOverrides(map[string][]string{"a": {"10.0.0.2"}}, func(p *policer.Policy) error {
			equal(r, "overrides around a member", len(p.Rules[0].Overrides), 2)
			p.Rules[0].Overrides[0].Block = true
			return nil
		}))
		equal(r, "the blocked member's packets", r.through("10.0.0.2", 5), 0)
		equal(r, "the other's", r.through("10.0.0.3", 5), 3)
		equal(r, "the block in the policy", r.policy(a).Rules[0].Overrides[1].Block, true)
		r.check(setBurst([]string{"10.0.0.4"}, 4, "10.0.0.4"))
		equal(r, "a new override's packets", r.through("10.0.0.4", 9), 4)
		r.refused(setBurst(nil, 4, "10.0.0.1"), "overridden twice")

		r.attach(rule + "{flow: 10.0.0.5, burst: 5}]")
		equal(r, "packets after a new export", r.through("10.0.0.5", 9), 5)
		equal(r, "overrides after it", len(r.policy(a).Rules[0].Overrides), 2)
		equal(r, "the group that is gone", r.flows(a, "a")["group=g"], policer.Count{})
		equal(r, "the program", r.programID(a), id)

		// More than there is room for take a new program, which knows of all that went before.
		var many []string
		for i := range 6000 {
			many = append(many, fmt.Sprintf("10.1.%d.%d", i>>8, i&255))
		}
		r.check(setBurst(many, 6, many...))
		equal(r, "overrides after many", len(r.policy(a).Rules[0].Overrides), 6002)
		equal(r, "packets of one of them", r.through("10.1.1.1", 9), 6)
		equal(r, "packets of a flow that had used its burst", r.through("10.0.0.5", 1), 0)
	})
}

func TestOverridesChangeInPlaceUnderNewFlows(t *testing.T) {
	each(t, []place{atIngress}, testnet.Options{}, func(r *rig) {
		a := r.attach("name: a, per: src, rate: 200pps, new-flows: 1000/s")
		for i := range 6 {
			source := fmt.Sprint("10.0.0.", 1+i)
			r.check(a.UpdateOverrides(map[string][]string{"a": {source}}, blocking(source)))
			equal(r, "packets of "+source, r.through(source, 3), 0)
		}
	})
}

// blocking is a change that blocks a flow of the first rule.
func blocking(name string) func(*policer.Policy) error {
	return func(p *policer.Policy) error {
		flow, err := p.Rules[0].ParseFlow(name)
		p.Rules[0].SetOverride(policer.Override{Flows: []policer.Flow{flow}, Block: true})
		return err
	}
}

func TestGroupsAreCoveredAndRetimedWithoutANewProgram(t *testing.T) {
	each(t, []place{atXDP}, testnet.Options{}, func(r *rig) {
		a := r.attach("name: a, match: {proto: udp}, per: src, rate: 1/day, burst: 1, overrides: [{flow: 10.0.0.7, group: g, burst: 3}]")
		id, group, end := r.programID(a), policer.Flow{Group: "g"}, time.Now().Add(time.Hour).Truncate(time.Second).UTC()
		change := func(edit func(*policer.Rule)) FlowExplanation {
			r.check(a.UpdateOverrides(map[string][]string{"a": {"group=g"}}, func(p *policer.Policy) error {
				edit(&p.Rules[0])
				return nil
			}))
			e, err := a.Explain(netip.MustParseAddr("10.0.0.7"))
			r.check(err)
			return e.Flows[0]
		}
		set := func(o policer.Override) func(*policer.Rule) {
			o.Flows = []policer.Flow{group}
			return func(rule *policer.Rule) { rule.SetOverride(o) }
		}
		remove := func(rule *policer.Rule) { rule.RemoveOverride(group) }

		e := change(set(policer.Override{Block: true, Covers: true}))
		equal(r, "packets under the block", r.through("10.0.0.7", 2), 0)
		equal(r, "its explanation", fmt.Sprint(e.Blocked, e.CoveredBy, e.Allowance), "true group=g 3")
		change(set(policer.Override{Burst: policer.Burst{Packets: 7}, Until: end}))
		equal(r, "packets under the block and a timed burst", r.through("10.0.0.7", 2), 0)
		e = change(remove)
		equal(r, "the timed burst's explanation", fmt.Sprint(e.Blocked, e.GroupUntil, e.AllowanceLeft), fmt.Sprint(false, end, 7))
		equal(r, "packets under it", r.through("10.0.0.7", 9), 7)
		equal(r, "what the group has matched", change(remove).Matched.Packets, 2+2+9)
		equal(r, "the program", r.programID(a), id)
	})
}
