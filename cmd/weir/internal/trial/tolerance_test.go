package trial

import (
	"testing"

	"github.com/weir/weir/policer"
)

func TestToleranceAllowsExactlyItsAmount(t *testing.T) {
	const total = 100_000
	for text, most := range map[string]uint64{"0": 0, "0%": 0, "010": 10, "0.1%": 100, ".07 %": 70, "57%": 57_000} {
		var tolerance Tolerance
		if err := tolerance.Set(text); err != nil {
			t.Fatalf("%q: %v", text, err)
		}
		for dropped, allowed := range map[uint64]bool{most: true, most + 1: false} {
			stats := policer.Stats{Total: policer.Count{Packets: total}, Dropped: policer.Count{Packets: dropped}}
			stats.Rules = []policer.RuleStats{{}, {}}
			stats.Rules[1].Matched = stats.Total
			if err := tolerance.Check(&stats); (err == nil) != allowed {
				t.Errorf("%q with %d dropped: %v", text, dropped, err)
			}
		}
	}
}

func TestToleranceRefusesWhatIsUnclear(t *testing.T) {
	for _, text := range []string{"", "%", "0.1", "0,1%", "1,000", "-1%", "100.1%", "1e3", "NaN%"} {
		if err := new(Tolerance).Set(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}
