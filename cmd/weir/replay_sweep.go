package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/weir/weir/cmd/weir/internal/trial"
	"github.com/weir/weir/policer"
)

// maxSweepRates bounds the memory of a sweep, in which each rate has its own tables.
const maxSweepRates = 32

// replaySweep tries one rule at several rates.
type replaySweep struct {
	texts []string
	rule  string
	rates []policer.Rate
}

func (s *replaySweep) addFlags(flags *pflag.FlagSet) {
	flags.StringArrayVar(&s.texts, "sweep", nil, "also try a rule at each of these `RATE...`, such as 50pps,100pps,200pps")
	flags.StringVar(&s.rule, "rule", "", "the `RULE` to sweep, where several have a rate")
}

// prepare reads the rates. With rule flags, the first stands in for a missing --rate.
func (s *replaySweep) prepare(policy *policyFlags) error {
	flags := policy.cmd.Flags()
	if s.texts == nil {
		if flags.Changed("rule") {
			return usageErrorf("--rule picks the rule for --sweep: add --sweep RATE,RATE or leave it out")
		}
		return nil
	}
	texts := strings.Split(strings.Join(s.texts, ","), ",")
	if len(texts) > maxSweepRates {
		return usageErrorf("--sweep has %d rates: give at most %d", len(texts), maxSweepRates)
	}
	for _, text := range texts {
		rate, err := policer.ParseRate(text)
		if err != nil {
			return fmt.Errorf("--sweep: %w", err)
		}
		s.rates = append(s.rates, rate)
	}
	if policy.fromFile() || flags.Changed("rate") {
		return nil
	}
	return flags.Set("rate", texts[0])
}

func (s *replaySweep) variants(policy *policer.Policy, engines *replayEngines) ([]trial.Observer, error) {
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
		engine, err := engines.start(changed)
		if err != nil {
			return nil, fmt.Errorf("--sweep at %v: %w", rate, err)
		}
		variants = append(variants, &trial.Variant{Engine: engine, Rule: changed.Rules[index].Name, Rate: rate})
	}
	return variants, nil
}

func (s *replaySweep) findRule(policy *policer.Policy) (index int, err error) {
	var names []string
	for _, rule := range policy.Rules {
		if !rule.Exempt && !rule.Block {
			names = append(names, rule.Name)
		}
	}
	name := s.rule
	switch {
	case len(names) == 0:
		return 0, usageErrorf("--sweep needs a rule with a rate, and the policy has none")
	case name == "" && len(names) == 1:
		name = names[0]
	case name == "":
		return 0, usageErrorf("several rules have a rate: pick the one to sweep with --rule, from %s", strings.Join(names, ", "))
	case !slices.Contains(names, name):
		return 0, usageErrorf("no rule named %q has a rate: give --rule one of %s", name, strings.Join(names, ", "))
	}
	return slices.IndexFunc(policy.Rules, func(r policer.Rule) bool { return r.Name == name }), nil
}
