// Package edit makes the changes of set and unset to a policy. After an error the policy may be
// half changed, so callers work on a copy, and they validate the result.
package edit

import (
	"fmt"
	"slices"
	"strings"

	"github.com/weir/weir/internal/text/spelling"
	"github.com/weir/weir/policer"
)

// SetRule changes the keys given of a rule, or adds it: last or, if it is exempt, first.
// Unless before is empty, the rule goes before the one of that name. The parser reads the files
// that the values name.
func SetRule(p *policer.Policy, parser policer.Parser, name string, values map[string]string, before string) error {
	rule := policer.Rule{Name: name}
	place, missing := Find(p, name)
	if missing == nil {
		rule = p.Rules[place]
	}
	if err := parser.Change(&rule, values); err != nil {
		if missing != nil && len(p.Rules) > 0 {
			return fmt.Errorf("%w (as a new %w)", missing, err)
		}
		return err
	}
	switch {
	case missing == nil:
		p.Rules = slices.Delete(p.Rules, place, place+1)
	case rule.Exempt:
		place = 0
	default:
		place = len(p.Rules)
	}
	if before == name && name != "" {
		return invalidf("rule %q cannot go before itself: name another rule", name)
	}
	if before != "" {
		var err error
		if place, err = Find(p, before); err != nil {
			return err
		}
	}
	p.Rules = slices.Insert(p.Rules, place, rule)
	return nil
}

// UnsetRule removes a rule.
func UnsetRule(p *policer.Policy, name string) error {
	i, err := Find(p, name)
	if err == nil {
		p.Rules = slices.Delete(p.Rules, i, i+1)
	}
	return err
}

// Find returns the position of a rule.
func Find(p *policer.Policy, name string) (int, error) {
	names := make([]string, len(p.Rules))
	for i := range p.Rules {
		if names[i] = p.Rules[i].Name; names[i] == name {
			return i, nil
		}
	}
	return 0, NoSuchRule(name, names)
}

// NoSuchRule returns the error for a name that is not among a policy's names.
func NoSuchRule(name string, names []string) error {
	if len(names) == 0 {
		return invalidf("there is no rule %q: the policy has none", name)
	}
	if nearest, near := spelling.Nearest(name, names); near {
		return invalidf("there is no rule %q: did you mean %q?", name, nearest)
	}
	return invalidf("there is no rule %q: the rules are %s", name, strings.Join(names, ", "))
}

// An invalidError is a policer.ErrInvalid with its own words.
type invalidError string

func (e invalidError) Error() string { return string(e) }
func (invalidError) Unwrap() error   { return policer.ErrInvalid }

func invalidf(format string, args ...any) error { return invalidError(fmt.Sprintf(format, args...)) }
