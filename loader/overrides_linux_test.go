package loader

import (
	"errors"
	"reflect"
	"testing"

	"github.com/weir/weir/policer"
)

// The whole policy is read after a killed writer, and after an upgrade.
func TestUpdateOverridesOfAWholePolicyTouchesOnlyTheNamedFlows(t *testing.T) {
	const rule = "name: a, per: src, rate: 9/s, overrides: [{flow: 10.0.0.1, burst: 1}, {flow: 10.0.0.3, burst: 3}"
	p := policyOf(rule + ", {flow: 10.0.0.2, group: g, rate: 2/s}, {flow: 10.0.0.4, group: g, rate: 2/s}]")
	named := map[string][]string{"a": {"10.0.0.2"}}
	err := changeOverrides(p, false, named, func(p *policer.Policy) error {
		p.Rules[0].Overrides = nil
		return nil
	})
	if want := policyOf(rule + "]").Rules[0].Overrides; err != nil || !reflect.DeepEqual(p.Rules[0].Overrides, want) {
		t.Errorf("got %+v and %v, want %+v", p.Rules[0].Overrides, err, want)
	}
	err = changeOverrides(p, false, named, func(p *policer.Policy) error { return p.Rules[0].Change(map[string]string{"rate": "5/s"}) })
	if !errors.Is(err, policer.ErrInvalid) {
		t.Errorf("a change of the rule's rate gave %v", err)
	}
}
