package describe

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/policer"
)

func TestFairConnectionsAreDescribed(t *testing.T) {
	p, err := policer.Parse([]byte("rules: [{name: r, per: src, rate: 1mbit, fair-connections: true}]"))
	if err != nil {
		t.Fatal(err)
	}
	if text := Policy(p); !strings.Contains(text, "taken from a flow's heaviest connections") {
		t.Errorf("got:\n%s", text)
	}
}

func TestSharingIsDescribed(t *testing.T) {
	p := parse(t, oneRule(`per: vlan, total: 8mbit, share: by-rate, pools: [{name: a, total: 4mbit}, {name: b, total: 5mbit, total-burst: 1kB, pool: a}],
		overrides: [{flow: 1, rate: 1mbit, group: g, pool: a, weight: 3, guarantee: 2mbit, block: true}]`))
	const want = `r: all IP packets
  each VLAN gets up to 8mbit; excess is dropped
  token bucket with a burst of 250,000 bytes, starting full; room for 65,536 flows
  all together get 8mbit, burst 250,000 bytes; when that is full, busy flows share it in proportion to their rates
  pool a: 4mbit, burst 125,000 bytes
  pool b: 5mbit, burst 1,000 bytes, in pool a
  override vlan=1: blocked, otherwise 1mbit, burst 65,536 bytes, shared as group g, in pool a, weight 3, guaranteed 1mbit
`
	if got := Policy(p); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
	hints := strings.Join(Hints(p, time.Now()), "\n")
	for _, want := range []string{"no override names them: b\n", "never fill: b\n", "count as that rate: vlan=1\n",
		"give the rule a rate", `pool "b" in rule "r" allows 1,000 bytes at once`} {
		if !strings.Contains(hints, want) {
			t.Errorf("no %q in\n%s", want, hints)
		}
	}
	if hints := Hints(parse(t, oneRule("per: vlan, rate: 2pps, pools: [{name: a, total: 9pps}], overrides: [{flow: 1, pool: a, "+
		"guarantee: 2pps}]")), time.Now()); hints != nil {
		t.Errorf("a sound policy got %q", hints)
	}
}

func TestChangesOfSharing(t *testing.T) {
	const head, a = "per: vlan, rate: 9pps, ", "{name: a, total: 40pps}"
	var many string
	for i := range 10_000 {
		many += fmt.Sprintf("{name: p%d, total: 1pps},", i)
	}
	before := parse(t, oneRule(head+"pools: ["+a+"], overrides: [{flow: 1, weight: 2}]"))
	for after, want := range map[string]string{
		"pools: [" + a + "], overrides: [{flow: 1, weight: 2, pool: a}]":      "changed override vlan=1: 9pps, burst 5 packets, in pool a, weight 2",
		"pools: [{name: a, total: 80pps}], overrides: [{flow: 1, weight: 2}]": "pool a: 40pps, burst 32 packets -> 80pps, burst 32 packets",
		"pools: [{name: b, total: 40pps}], overrides: [{flow: 1, weight: 2}]": "added pool b: 40pps, burst 32 packets|removed pool a",
		"pools: [" + many + "], overrides: [{flow: 1, weight: 2}]":            "pools: 10,000 added, 0 changed, 1 removed",
	} {
		got := strings.ReplaceAll(strings.Join(Changes(before, parse(t, oneRule(head+after))), "|"), "rule r: ", "")
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
