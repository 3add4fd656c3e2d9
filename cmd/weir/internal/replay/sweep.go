package replay

import (
	"fmt"
	"slices"
	"strings"

	"github.com/weir/weir/cmd/weir/internal/trial"
	"github.com/weir/weir/internal/input"
	"github.com/weir/weir/policer"
)

// maxSweepRates bounds the memory of a sweep, in which each rate has its own tables.
const maxSweepRates = 32

// sweep tries one rule at several rates.
type sweep struct {
	rule  string
	rates []policer.Rate
}

func parseSweep(o *Options) (sweep, error) {
	s := sweep{rule: o.SweepRule}
	if o.Sweep == nil {
		if o.Given("rule") {
			return s, input.Errorf("--rule picks the rule for --sweep: add --sweep RATE,RATE or leave it out")
		}
		return s, nil
	}
	texts := strings.Split(strings.Join(o.Sweep, ","), ",")
	if len(texts) > maxSweepRates {
		return s, input.Errorf("--sweep has %d rates: give at most %d", len(texts), maxSweepRates)
	}
	for _, text := range texts {
		rate, err := policer.ParseRate(text)
		if err != nil {
			return s, fmt.Errorf("--sweep: %w", err)
		}
		s.rates = append(s.rates, rate)
	}
	return s, nil
}

func (s *sweep) variants(policy *policer.Policy, e *engines) ([]trial.Observer, error) {
	if s.rates == nil {
		return nil, nil
	}
	index, err := s.findRule(policy)
	if err != nil {
		return nil, err
	}
	var variants []trial.Observer
	for _, rate := range s.rates {
		changed := policy.Clone()
		changed.Rules[index].Rate = rate
		engine, err := e.start(changed)
		if err != nil {
			return nil, fmt.Errorf("--sweep at %v: %w", rate, err)
		}
		variants = append(variants, &trial.Variant{Engine: engine, Rule: changed.Rules[index].Name, Rate: rate})
	}
	return variants, nil
}

func (s *sweep) findRule(policy *policer.Policy) (index int, err error) {
	var names []string
	for _, rule := range policy.Rules {
		if !rule.Exempt && !rule.Block {
			names = append(names, rule.Name)
		}
	}
	name := s.rule
	switch {
	case len(names) == 0:
		return 0, input.Errorf("--sweep needs a rule with a rate, and the policy has none")
	case name == "" && len(names) == 1:
		name = names[0]
	case name == "":
		return 0, input.Errorf("several rules have a rate: pick the one to sweep with --rule, from %s", strings.Join(names, ", "))
	case !slices.Contains(names, name):
		return 0, input.Errorf("no rule named %q has a rate: give --rule one of %s", name, strings.Join(names, ", "))
	}
	return slices.IndexFunc(policy.Rules, func(r policer.Rule) bool { return r.Name == name }), nil
}
