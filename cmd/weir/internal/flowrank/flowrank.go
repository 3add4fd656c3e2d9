// Package flowrank picks the worst flows out of a stream, in memory that depends only
// on how many are wanted.
package flowrank

import (
	"cmp"
	"container/heap"
	"slices"

	"github.com/weir/weir/policer"
)

// A Top keeps the worst of the flows that it is shown.
type Top struct {
	limit int
	kept  mildestFirst
}

// New returns a Top that keeps limit flows, or all of them if limit is 0.
func New(limit int) *Top { return &Top{limit: limit} }

// Add offers a flow. It never fails: the result lets it serve as the visitor of Flows.
func (t *Top) Add(flow policer.FlowStats) error {
	switch {
	case t.limit == 0:
		t.kept = append(t.kept, flow)
	case len(t.kept) < t.limit:
		heap.Push(&t.kept, flow)
	case compare(&flow, &t.kept[0]) < 0:
		t.kept[0] = flow
		heap.Fix(&t.kept, 0)
	}
	return nil
}

// Sorted returns the kept flows, most exceeded packets first and then most matched.
// The list is never nil, so that it is [] in JSON.
func (t *Top) Sorted() []policer.FlowStats {
	flows := append([]policer.FlowStats{}, t.kept...)
	slices.SortFunc(flows, func(a, b policer.FlowStats) int { return compare(&a, &b) })
	return flows
}

// compare puts the worse flow first. Names break ties, so that the result does not
// depend on the order of an engine's table.
func compare(a, b *policer.FlowStats) int {
	if order := cmp.Or(
		cmp.Compare(b.Exceeded.Packets, a.Exceeded.Packets),
		cmp.Compare(b.Matched.Packets, a.Matched.Packets),
		cmp.Compare(b.Exceeded.Bytes, a.Exceeded.Bytes),
		cmp.Compare(b.Matched.Bytes, a.Matched.Bytes),
		cmp.Compare(a.Rule, b.Rule),
	); order != 0 {
		return order
	}
	if order := a.Flow.Src.Compare(b.Flow.Src); order != 0 {
		return order
	}
	return cmp.Or(
		a.Flow.Dst.Compare(b.Flow.Dst),
		cmp.Compare(a.Flow.Proto, b.Flow.Proto),
		cmp.Compare(a.Flow.SrcPort, b.Flow.SrcPort),
		cmp.Compare(a.Flow.DstPort, b.Flow.DstPort),
		cmp.Compare(a.Flow.VLAN, b.Flow.VLAN),
		cmp.Compare(a.Flow.Interface, b.Flow.Interface),
		cmp.Compare(a.Flow.Group, b.Flow.Group),
	)
}

// mildestFirst is a heap whose root is the next flow to give up its place.
type mildestFirst []policer.FlowStats

func (h mildestFirst) Len() int           { return len(h) }
func (h mildestFirst) Less(i, j int) bool { return compare(&h[i], &h[j]) > 0 }
func (h mildestFirst) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *mildestFirst) Push(flow any)     { *h = append(*h, flow.(policer.FlowStats)) }

func (h *mildestFirst) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
