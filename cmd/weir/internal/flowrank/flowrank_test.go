package flowrank

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/weir/weir/policer"
)

func flow(port uint16, exceeded, matched uint64) policer.FlowStats {
	return policer.FlowStats{
		Flow:     policer.Flow{Fields: policer.PerSrcPort, SrcPort: port},
		Exceeded: policer.Count{Packets: exceeded},
		Matched:  policer.Count{Packets: matched},
	}
}

func TestOrderDoesNotDependOnArrival(t *testing.T) {
	worstFirst := []policer.FlowStats{
		flow(9, 7, 8), flow(8, 2, 900), flow(1, 2, 5), flow(2, 2, 5), flow(3, 0, 1000), flow(4, 0, 1),
	}
	random := rand.New(rand.NewPCG(1, 2))
	for limit, kept := range map[int]int{0: 6, 1: 1, 3: 3, 6: 6, 50: 6} {
		for range 20 {
			top := New(limit)
			for _, i := range random.Perm(len(worstFirst)) {
				_ = top.Add(worstFirst[i])
			}
			if got := top.Sorted(); !slices.Equal(got, worstFirst[:kept]) {
				t.Fatalf("limit %d: got %v, want %v", limit, got, worstFirst[:kept])
			}
		}
	}
}

func TestNoFlowsIsAnEmptyList(t *testing.T) {
	if got := New(5).Sorted(); got == nil || len(got) != 0 {
		t.Errorf("got %#v", got)
	}
}

func TestAFullTopDoesNotAllocate(t *testing.T) {
	top, exceeded := New(1), uint64(0)
	if n := testing.AllocsPerRun(100, func() { exceeded++; _ = top.Add(flow(1, exceeded, 0)) }); n != 0 {
		t.Errorf("%v allocations a flow", n)
	}
}
