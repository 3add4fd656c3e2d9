package loader_test

import (
	"testing"

	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/loader"
	"github.com/weir/weir/policer"
)

func TestTheExampleDaemonKeepsItsChangesOverARestart(t *testing.T) {
	testnet.RequireRoot(t)
	t.Parallel()
	pair := testnet.New(t, testnet.Options{})
	initial, err := policer.Parse([]byte("rules: [{name: clients, per: src, rate: 10mbit}]"))
	if err != nil {
		t.Fatal(err)
	}
	// Each start counts the overrides that it finds, and sets one.
	start := func() (found int) {
		err := pair.Host.Do(func() error {
			attachment, err := openOrAttach(testnet.Device, initial, loader.Options{Direction: loader.Egress})
			if err != nil {
				return err
			}
			defer attachment.Close()
			return attachment.Update(func(p *policer.Policy) error {
				found = len(p.Rules[0].Overrides)
				flow, err := p.Rules[0].ParseFlow("203.0.113.9")
				p.Rules[0].SetOverride(policer.Override{Flows: []policer.Flow{flow}, Block: true})
				return err
			})
		})
		if err != nil {
			t.Fatal(err)
		}
		return found
	}
	if first, second := start(), start(); first != 0 || second != 1 {
		t.Errorf("the starts found %d and %d overrides, want 0 and 1", first, second)
	}
}
