package table

import (
	"fmt"
	"iter"
	"runtime"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/weir/weir/internal/packet"
	"github.com/weir/weir/policer"
)

// Flows is all the flow state of one rule. A kernel program may be writing to it, so nothing
// here takes a slot's lock: a process that stopped while it held one would stall packets.
type Flows struct {
	Rule   string
	Format KeyFormat
	// Keyed holds the flows that can be evicted. It is empty under per: all.
	Keyed Table
	// Shared holds the allowances that cannot: the one of per: all, or one for each group.
	Shared Table
	// Groups names the slots of Shared. An empty name is a free slot.
	Groups []string
	// Pending holds what CPUs have counted for a slot and not yet added to it.
	Pending map[*Slot][2]policer.Count
}

// slots yields each slot in use with its flow's name. The name is valid until the next.
func (f *Flows) slots() iter.Seq2[*Slot, *policer.Flow] {
	return func(yield func(*Slot, *policer.Flow) bool) {
		var flow policer.Flow
		if f.Format.Fields == policer.PerAll {
			flow.Fields = policer.PerAll
			yield(f.Shared.Slot(0), &flow)
			return
		}
		for index, group := range f.Groups {
			if flow.Group = group; group != "" && !yield(f.Shared.Slot(index), &flow) {
				return
			}
		}
		for index, key := range f.keys() {
			if flow = f.Format.Flow(key); !yield(f.Keyed.Slot(index), &flow) {
				return
			}
		}
	}
}

func (f *Flows) keys() iter.Seq2[int, *Key] {
	return func(yield func(int, *Key) bool) {
		var key Key
		for set := 0; set < f.Keyed.Len(); set += Ways + 1 {
			for way, tag := range f.Keyed.Header(set).Tags {
				if tag == 0 {
					continue
				}
				slot := f.Keyed.Slot(set + way)
				key.Kind, key.Words[0], key.Words[1] = slot.Kind(), slot.Key[0], slot.Key[1]
				if f.Format.Long {
					copy(key.Words[2:], slot.Tail().Key[:])
				}
				if key.Kind != 0 && !yield(set+way, &key) {
					return
				}
			}
		}
	}
}

// Visit calls visit for each flow that has counted a packet, and stops at its first error.
func Visit(rules []*Flows, visit func(policer.FlowStats) error) error {
	for _, f := range rules {
		if err := f.visit(visit); err != nil {
			return err
		}
	}
	return nil
}

func (f *Flows) visit(visit func(policer.FlowStats) error) error {
	for slot, flow := range f.slots() {
		conformed, exceeded := slot.Count(Conformed), slot.Count(Exceeded)
		if pending, ok := f.Pending[slot]; ok {
			conformed, exceeded = Sum(conformed, pending[Conformed]), Sum(exceeded, pending[Exceeded])
		}
		matched := Sum(conformed, exceeded)
		if matched.Packets == 0 {
			continue
		}
		err := visit(policer.FlowStats{Rule: f.Rule, Flow: *flow, Matched: matched, Exceeded: exceeded})
		if err != nil {
			return err
		}
	}
	return nil
}

// Reset forgets what flows have used in each of the rules, or what all have used if none is named.
// It changes nothing if one of the flows can belong to none of the rules.
func Reset(rules []*Flows, flows []policer.Flow) error {
	// A flow with IPv4-mapped addresses means the IPv4 flow, and also any that a table has by that very name.
	flows = slices.Clip(flows)
	for _, flow := range flows {
		plain := flow
		plain.Src, plain.Dst = packet.Unmap(flow.Src), packet.Unmap(flow.Dst)
		if plain != flow && !plain.Src.Addr().Is6() && !plain.Dst.Addr().Is6() {
			flows = append(flows, plain)
		}
	}
	for _, flow := range flows {
		if !slices.ContainsFunc(rules, func(f *Flows) bool { return f.canHold(&flow) }) {
			return fmt.Errorf("%w: flow %v has other fields than the rule's per, or names no group of it", policer.ErrInvalid, flow)
		}
	}
	for _, f := range rules {
		if len(flows) == 0 {
			f.resetAll()
		}
		f.reset(flows)
	}
	return nil
}

func (f *Flows) canHold(flow *policer.Flow) bool {
	if flow.Group != "" {
		return slices.Contains(f.Groups, flow.Group)
	}
	return flow.Fields != 0 && flow.Fields == f.Format.Fields
}

func (f *Flows) resetAll() {
	for index := range f.Shared.Len() {
		forget(f.Shared.Slot(index))
	}
	for index := range f.keys() {
		f.forgetKeyed(index)
	}
}

func (f *Flows) reset(flows []policer.Flow) {
	covers := map[Mask]map[Key]bool{}
	for _, flow := range flows {
		switch {
		case !f.canHold(&flow):
		case flow.Group != "":
			forget(f.Shared.Slot(slices.Index(f.Groups, flow.Group)))
		case flow.Fields == policer.PerAll:
			forget(f.Shared.Slot(0))
		default:
			key, mask := f.Format.Cover(&flow)
			if covers[mask] == nil {
				covers[mask] = map[Key]bool{}
			}
			covers[mask][key] = true
		}
	}
	for mask, wanted := range covers {
		for index, key := range f.keys() {
			if wanted[key.Under(&mask)] {
				f.forgetKeyed(index)
			}
		}
	}
}

func (f *Flows) forgetKeyed(index int) {
	forget(f.Keyed.Slot(index))
	atomic.StoreUint64(&f.Keyed.Header(index).BusyUntilNanos, 0)
}

// forget makes a slot clean with one store. A CPU that was charging the slot meanwhile may
// undo that, so it repeats until the version shows that none was.
func forget(slot *Slot) {
	word := (*uint32)(unsafe.Pointer(slot))
	for {
		before := uint16(atomic.LoadUint32(word))
		atomic.StoreUint64(&slot.CleanAtNanos, 0)
		if before%2 == 0 && uint16(atomic.LoadUint32(word)) == before {
			break
		}
		runtime.Gosched()
	}
	slot.Offered, slot.Bytes, slot.Packets = 0, [2]uint64{}, [2]uint32{}
}

// InheritShared carries the shared allowances over from the same rule in the old policy.
// The two have the same memory unless more groups needed more of it.
func (f *Flows) InheritShared(old *Flows) {
	if len(f.Shared.Memory) != len(old.Shared.Memory) {
		f.Shared.CopyFrom(old.Shared)
	}
	for index, group := range f.Groups {
		if group != "" && (index >= len(old.Groups) || old.Groups[index] != group) {
			f.Shared.Clear(index)
		}
	}
}
