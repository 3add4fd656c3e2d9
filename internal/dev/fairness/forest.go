package fairness

import (
	"math/rand/v2"

	"github.com/weir/weir/policer"
)

// DrawAny draws the size and the usual share too: 10 to 1,000 flows, and 1 to 300 packets a second.
// Every other tree shares by rate, and half of each kind have no close calls.
func DrawAny(seed uint64) *Tree {
	random := rand.New(rand.NewPCG(seed, 1))
	// Large trees take longest, so they are few.
	flows := []int{10, 10, 10, 20, 30}[random.IntN(5)]
	switch n := random.IntN(1000); {
	case n < 3:
		flows = 1000
	case n < 13:
		flows = 300
	case n < 63:
		flows = 100
	}
	t := Draw(seed, flows, []int{1, 3, 10, 30, 100, 300}[random.IntN(6)], policer.Share(seed%2))
	if seed%4 < 2 {
		t.AvoidCloseCalls()
	}
	return t
}

// HasCloseCalls reports whether the tree may have any.
func (t *Tree) HasCloseCalls() bool { return t.hasCloseCalls }
