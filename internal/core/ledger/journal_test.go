package ledger

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"reflect"
	"slices"
	"testing"

	"github.com/weir/weir/policer"
)

func policyOf(t testing.TB, overrides string) *policer.Policy {
	t.Helper()
	p, err := policer.Parse(fmt.Appendf(nil, `rules:
- {name: a, per: dport, rate: 1/s, overrides: [{flow: 53, exempt: true}]}
- {name: b, per: src, rate: 1mbit, pools: [{name: north, total: 1gbit}], overrides: [%s]}`, overrides))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

const (
	fixtureBefore = "{flow: 192.0.2.1, rate: 2mbit}, {flow: 192.0.2.2, block: true}"
	fixtureAfter  = `{flow: 192.0.2.0/24, exempt: true}, {flow: 192.0.2.1, rate: 2mbit},
		{flow: [192.0.2.2, "2001:db8::/56"], group: ann, rate: 50mbit, burst: 1MB, pool: north, weight: 3, guarantee: 5mbit, block: true},
		{flow: 192.0.2.2, burst: 2s, until: "2100-01-02T03:04:05Z"}, {flow: 10.0.0.1, block: true}`
)

// The fixture never changes: a later release must read the journal of a program that this one left.
func TestJournalOfVersion1IsRead(t *testing.T) {
	journal, err := os.ReadFile("testdata/journal-v1.bin")
	if err != nil {
		t.Fatal(err)
	}
	p := policyOf(t, fixtureBefore)
	if _, err := Replay(p, journal); err != nil || !reflect.DeepEqual(p, policyOf(t, fixtureAfter)) {
		t.Errorf("got %+v, %v", p, err)
	}
}

func TestJournalKeepsPlacesAndAppendsTheRest(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	stored, hosts := policyOf(t, fixtureBefore), 0
	var journal []byte
	want := slices.Clone(stored.Rules[1].Overrides)
	for range 300 {
		running := stored.Clone()
		ids, err := Replay(running, journal)
		if err != nil ||
			!slices.EqualFunc(running.Rules[1].Overrides, want, func(a, b policer.Override) bool { return reflect.DeepEqual(a, b) }) {
			t.Fatalf("got %v, %v; want %v", running.Rules[1].Overrides, err, want)
		}
		steps := random.IntN(5)
		for range steps {
			hosts++
			flow := policer.Flow{
				Fields: policer.PerSrc, Src: netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 0, byte(hosts >> 8), byte(hosts)}), 32),
			}
			o := policer.Override{Flows: []policer.Flow{flow}, Block: true}
			switch kind := random.IntN(3); {
			case kind == 0 || len(want) == 0:
				want = append(want, o)
			case kind == 1:
				want[random.IntN(len(want))].Weight++
			default:
				i := random.IntN(len(want))
				want = slices.Delete(want, i, i+1)
			}
		}
		// Those that were there keep their places, in whatever order they come.
		given := slices.Clone(want)
		if len(given) > steps {
			slices.Reverse(given[:len(given)-steps])
		}
		edit := Diff(1, running.Rules[1].Overrides, ids[1], given)
		if len(edit.Added) > steps || len(edit.Removed) > steps {
			t.Fatalf("%d steps made an edit that adds %d and removes %d", steps, len(edit.Added), len(edit.Removed))
		}
		if journal, err = AppendEdits(journal, []Edit{edit}); err != nil {
			t.Fatal(err)
		}
	}
}

// Version 3 of an override added covers, and groups as flows. This fixture never changes either.
func TestJournalWithLayersIsRead(t *testing.T) {
	want := policyOf(t, fixtureBefore+`, {flow: [group=ann, 192.0.2.0/24], block: true, covers: true, until: "2100-01-02T03:04:05Z"},
		{flow: group=ann, rate: 5mbit, pool: north}`)
	p := policyOf(t, fixtureBefore)
	journal, err := os.ReadFile("testdata/journal-v1-override-v3.bin")
	if err != nil {
		t.Fatal(err)
	}
	if _, err := Replay(p, journal); err != nil || !reflect.DeepEqual(p, want) {
		t.Errorf("got %+v, %v", p, err)
	}
}

func FuzzReplay(f *testing.F) {
	journal, err := os.ReadFile("testdata/journal-v1.bin")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(journal)
	f.Add(journal[:len(journal)-1])
	stored := policyOf(f, fixtureBefore)
	f.Fuzz(func(t *testing.T, journal []byte) {
		p := stored.Clone()
		ids, err := Replay(p, journal)
		for i := range ids {
			if err != nil || len(ids[i]) != len(p.Rules[i].Overrides) {
				t.Errorf("rule %d has %d ids for %d overrides, with error %v", i, len(ids[i]), len(p.Rules[i].Overrides), err)
			}
		}
	})
}
