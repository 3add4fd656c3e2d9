package fairness

import (
	"fmt"
	"slices"
	"testing"

	"github.com/weir/weir/policer"
)

func TestWaterFillingGivesAWorkedExample(t *testing.T) {
	tree := &Tree{
		pools: []pool{{total: 100}, {total: 20}},
		flows: []flow{
			{pool: 1, weight: 1, offered: 99},
			{pool: 1, weight: 1, offered: 99, guarantee: 15},
			{weight: 1, offered: 2},
			{weight: 9, offered: 99, ceiling: 18},
			{weight: 1, offered: 99},
			{weight: 2, offered: 99},
		},
	}
	if got, want := tree.fairRates(all), []float64{5, 15, 2, 18, 20, 40}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if got, want := tree.fairRates(half), []float64{20, 0, 2, 0, 78, 0}; !slices.Equal(got, want) {
		t.Errorf("with half of the flows: got %v, want %v", got, want)
	}
}

// The benchmark goes on to 10,000 flows.
func TestFlowsGetTheirFairRates(t *testing.T) {
	for seed, flows := range []int{10, 10, 30, 30, 100, 100, 300, 300, 1000} {
		share := policer.Share(seed % 2)
		t.Run(fmt.Sprint(flows, " ", share), func(t *testing.T) {
			tree := Draw(uint64(seed), flows, share)
			tree.AvoidCloseCalls()
			got, err := tree.Measure()
			if err != nil {
				t.Fatal(err)
			}
			if got.MissATarget() {
				t.Errorf("got %+.2f, want no worse than %+v", got, Targets())
			}
		})
	}
}
