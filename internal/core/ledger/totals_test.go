package ledger

import (
	"os"
	"reflect"
	"testing"

	"github.com/weir/weir/policer"
)

// totalsFixture returns the policy that journal-v2.bin begins with, and the one that it ends with.
func totalsFixture(t *testing.T) (before, after *policer.Policy) {
	t.Helper()
	before, after = policyOf(t, fixtureBefore), policyOf(t, fixtureBefore+", {flow: 192.0.2.3, pool: north}")
	for p, keys := range map[*policer.Policy][][2]string{
		before: {{"total", "2gbit"}},
		after:  {{"total", "3gbit"}, {"total-burst", "20ms"}, {"pools", "name=north,total=400mbit,total-burst=1MB"}},
	} {
		for _, key := range keys {
			if err := p.Rules[1].Set(key[0], key[1]); err != nil {
				t.Fatal(err)
			}
		}
	}
	return before, after
}

// The fixture never changes. It has a total of the pool, an edit, and then both totals.
func TestJournalOfVersion2IsRead(t *testing.T) {
	journal, err := os.ReadFile("testdata/journal-v2.bin")
	if err != nil {
		t.Fatal(err)
	}
	p, want := totalsFixture(t)
	rules := p.Clone()
	if _, err := Replay(p, journal); err != nil || !reflect.DeepEqual(p, want) {
		t.Errorf("got %+v, %v", p, err)
	}
	want.Rules[1].Overrides = rules.Rules[1].Overrides
	if err := ReplayTotals(rules, journal); err != nil || !reflect.DeepEqual(rules, want) {
		t.Errorf("only the totals: got %+v, %v", rules, err)
	}
	for length := range journal {
		first, _ := totalsFixture(t)
		second := first.Clone()
		if _, err := Replay(first, journal[:length]); (err == nil) != (ReplayTotals(second, journal[:length]) == nil) {
			t.Errorf("the two readers disagree on the first %d bytes: %v", length, err)
		}
	}
}
