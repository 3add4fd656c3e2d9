package trial

import (
	"slices"

	"github.com/weir/weir/policer"
)

// A SweepRow is what a policy did with one rule at another rate.
type SweepRow struct {
	Rule string `json:"rule"`
	Rate string `json:"rate"`
	// Dropped counts for the whole policy, and the rest for the rule.
	Dropped      policer.Count `json:"dropped"`
	Exceeded     policer.Count `json:"exceeded"`
	Flows        uint64        `json:"flows"`
	FlowsTouched uint64        `json:"flows_touched"`

	tally Tally
}

// A Variant is an Observer that judges each packet again, for one row of a sweep.
type Variant struct {
	// Engine holds the policy with Rule at Rate.
	Engine Engine
	Rule   string
	Rate   policer.Rate
}

// Observe implements Observer.
func (v *Variant) Observe(j *Judged) error {
	var shifted policer.Packet
	_, err := v.Engine.Judge(*j.Shifted(j.shift, &shifted))
	return err
}

// Finish adds the row to the result.
func (v *Variant) Finish(result *Result) error {
	stats, err := v.Engine.Stats()
	if err != nil {
		return err
	}
	rule := stats.Rules[slices.IndexFunc(stats.Rules, func(r policer.RuleStats) bool { return r.Name == v.Rule })]
	flows, err := tally(v.Engine, rule)
	result.Sweep = append(result.Sweep, SweepRow{
		Rule: v.Rule, Rate: v.Rate.String(), Dropped: stats.Dropped, Exceeded: rule.Exceeded,
		Flows: flows.Flows, FlowsTouched: flows.Touched, tally: flows,
	})
	return err
}
