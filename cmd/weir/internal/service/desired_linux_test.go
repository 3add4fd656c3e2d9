package service

import "testing"

func TestLossOfOverAQuarterAndAtLeast20RowsIsRefused(t *testing.T) {
	for _, c := range []struct {
		before, now int
		refused     bool
	}{{100, 75, false}, {100, 74, true}, {20, 0, true}, {20, 1, false}, {40, 20, true}, {1000, 750, false}, {0, 5, false}} {
		next := desiredState{rows: map[string]int{"list": c.now}}
		if err := next.checkRows(map[string]int{"list": c.before, "no longer named": 100}); (err != nil) != c.refused {
			t.Errorf("from %d rows to %d: %v", c.before, c.now, err)
		}
	}
}
