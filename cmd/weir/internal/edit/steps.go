package edit

import (
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/internal/core/ledger"
	"github.com/weir/weir/policer"
)

// A Step is one set or unset.
type Step struct {
	Rule string
	// Flows names the flows or groups whose overrides it changes. Without any it changes the rule.
	Flows []string
	Unset bool
	// Values and Before are as for SetRule and SetOverrides.
	Values map[string]string
	Before string
	// Lifetime, unless it is zero, gives the overrides an end.
	Lifetime time.Duration
}

// Names returns the flows and groups whose overrides the step has to see.
func (s *Step) Names() []string {
	if group := s.Values["group"]; group != "" {
		return append(slices.Clip(s.Flows), "group="+group)
	}
	return s.Flows
}

// ChangesRule reports whether the step changes more than overrides. The one flow of a rule with
// per: all is the rule.
func (s *Step) ChangesRule() bool {
	return len(s.Flows) == 0 || slices.ContainsFunc(s.Flows, func(name string) bool {
		var f policer.Flow
		return f.UnmarshalText([]byte(name)) == nil && f.Fields == policer.PerAll
	})
}

// An Editor takes many steps on a policy, each in a time that does not grow with its overrides.
type Editor struct {
	policy *policer.Policy
	parser policer.Parser
	// indexes hold the overrides of the rules that steps have been to, in place of the policy.
	indexes map[string]*overrideIndex
}

// NewEditor returns an editor of p, which is up to date only after Finish.
func NewEditor(p *policer.Policy, parser policer.Parser) *Editor {
	return &Editor{policy: p, parser: parser, indexes: map[string]*overrideIndex{}}
}

// Take makes one step, and returns notes for the operator. With check it validates what it changed.
func (e *Editor) Take(s *Step, check bool) (notes []string, err error) {
	if s.ChangesRule() {
		e.Finish()
		return s.apply(e.policy, e.parser)
	}
	position, err := Find(e.policy, s.Rule)
	if err != nil {
		return nil, err
	}
	rule := e.policy.Rules[position]
	if e.indexes[s.Rule] == nil {
		e.indexes[s.Rule] = newOverrideIndex(rule.Overrides)
		e.indexes[s.Rule].checkSeen = rule.FlowCheck()
	}
	var flows []policer.Flow
	for _, name := range s.Names() {
		// The step itself reports a bad name.
		if f, err := rule.ParseFlow(name); err == nil {
			flows = append(flows, f)
		}
	}
	index := e.indexes[s.Rule]
	if !s.Unset {
		if err := index.checkNew(flows); err != nil {
			return nil, fmt.Errorf("rule %q: %w", s.Rule, err)
		}
	}
	var origins map[target]int
	rule.Overrides, origins = index.takeAround(flows)
	part := policer.Policy{Rules: []policer.Rule{rule}}
	if notes, err = s.apply(&part, e.parser); err == nil && check {
		err = part.Validate()
	}
	index.putBack(part.Rules[0].Overrides, origins)
	return notes, err
}

// Finish writes the overrides back into the policy.
func (e *Editor) Finish() {
	for i := range e.policy.Rules {
		if index := e.indexes[e.policy.Rules[i].Name]; index != nil {
			e.policy.Rules[i].Overrides = slices.Concat(index.places...)
		}
	}
	clear(e.indexes)
}

func (s *Step) apply(p *policer.Policy, parser policer.Parser) (notes []string, err error) {
	switch {
	case s.Unset && len(s.Flows) == 0:
		return nil, UnsetRule(p, s.Rule)
	case s.Unset:
		return UnsetOverrides(p, s.Rule, s.Flows)
	case len(s.Flows) == 0:
		return nil, SetRule(p, parser, s.Rule, s.Values, s.Before)
	}
	if s.Lifetime != 0 {
		// Whole seconds read better in show; rounding up never cuts the time short.
		s.Values["until"] = time.Now().Add(s.Lifetime + time.Second - 1).Format(time.RFC3339)
	}
	return SetOverrides(p, s.Rule, s.Flows, s.Values)
}

// An overrideIndex holds a rule's overrides in their order. Those that are split from one share its place.
type overrideIndex struct {
	places [][]policer.Override
	// placesOf leads from a flow or group to each place that has named it.
	placesOf map[policer.Flow][]int
	// checkSeen refuses a flow that the rule never sees.
	checkSeen func(policer.Flow) error
}

// A target is what at most one override applies to.
type target struct {
	flow policer.Flow
	layer
}

func newOverrideIndex(overrides []policer.Override) *overrideIndex {
	x := &overrideIndex{placesOf: make(map[policer.Flow][]int, len(overrides))}
	x.putBack(overrides, nil)
	return x
}

// checkNew refuses a first override of a flow that the rule never sees. One that is there may still be changed.
func (x *overrideIndex) checkNew(flows []policer.Flow) error {
	for _, f := range flows {
		if f.Group == "" && x.placesOf[f] == nil {
			if err := x.checkSeen(f); err != nil {
				return err
			}
		}
	}
	return nil
}

// takeAround takes out the overrides that name the flows or groups, and all that share a flow or a
// group with those. It also returns where each flow was.
func (x *overrideIndex) takeAround(waiting []policer.Flow) (taken []policer.Override, origins map[target]int) {
	var places []int
	seen := map[int]bool{}
	for ; len(waiting) > 0; waiting = waiting[1:] {
		for _, place := range x.placesOf[waiting[0]] {
			if !seen[place] {
				seen[place], places = true, append(places, place)
				for i := range x.places[place] {
					waiting = append(waiting, ledger.Names(&x.places[place][i])...)
				}
			}
		}
		delete(x.placesOf, waiting[0])
	}
	slices.Sort(places)
	origins = map[target]int{}
	for _, place := range places {
		for _, o := range x.places[place] {
			for _, f := range o.Flows {
				origins[target{f, layerOf(&o)}] = place
			}
		}
		taken, x.places[place] = append(taken, x.places[place]...), nil
	}
	return taken, origins
}

// putBack gives each override the place that its first flow had, or else a new one.
func (x *overrideIndex) putBack(overrides []policer.Override, origins map[target]int) {
	for i := range overrides {
		o := &overrides[i]
		place, known := origins[target{o.Flows[0], layerOf(o)}]
		if known {
			x.places[place] = append(x.places[place], *o)
		} else {
			place, x.places = len(x.places), append(x.places, overrides[i:i+1:i+1])
		}
		for _, name := range ledger.Names(o) {
			x.placesOf[name] = append(x.placesOf[name], place)
		}
	}
}
