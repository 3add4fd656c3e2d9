package oracle

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/weir/weir/policer"
)

// connections is what a flow's connections have lately got, under fair-connections. Which of them share a
// slot bears on verdicts, so the model has the engines' slots and their hash.
type connections struct {
	// restAt is when the flow would have come to rest after the last counted packet. With another, the counts are void.
	restAt number
	// hasOtherLimit says that the record has been restated since, which moves its time of rest.
	hasOtherLimit bool
	sum, packets  int
	slots         [28]slot
}

type slot struct{ count, tag int }

// A connection is that of one packet.
type connection struct {
	*connections
	*slot
	// cells is what the packet counts for, under this tag.
	cells, ownTag int
	isTCP         bool
}

// connection finds a packet's among those of a flow that is so far from rest.
func (r *rule) connection(key policer.Flow, p Packet, now, backlog number) connection {
	c := connection{connections: r.connections[key], isTCP: p.Proto == protoTCP}
	if c.connections == nil || (c.hasOtherLimit || !backlog.isZero()) && c.restAt.cmp(now.add(backlog)) != 0 {
		c.connections = new(connections)
	}
	_, units := r.cost(p)
	if inBytes(r.Rule) {
		units = units.div(whole(64)).ceil()
	}
	c.cells = int(units.atMost(whole(1023)).duration())

	hash := hashConnection(p)
	c.ownTag = int(hash >> 52)
	var candidates []*slot
	for way := range 4 {
		for _, bits := range []uint16{uint16(hash >> 16), uint16(hash >> 32)} {
			candidates = append(candidates, &c.slots[int(bits)*7/65536*4+way])
		}
	}
	c.slot = slices.MinFunc(candidates, func(a, b *slot) int { return slices.Compare([]int{a.count, a.tag}, []int{b.count, b.tag}) })
	if i := slices.IndexFunc(candidates, func(s *slot) bool { return s.tag == c.ownTag }); i >= 0 {
		c.slot = candidates[i]
	}
	return c
}

func hashConnection(p Packet) (hash uint64) {
	var words []uint64
	for _, addr := range []netip.Addr{p.Src, p.Dst} {
		var bytes [16]byte
		copy(bytes[:], addr.AsSlice())
		words = append(words, binary.BigEndian.Uint64(bytes[:8]), binary.BigEndian.Uint64(bytes[8:]))
	}
	for _, word := range append(words, uint64(p.SrcPort)+uint64(p.DstPort)<<16+uint64(p.Proto)<<32) {
		hash = (hash ^ hash>>32 ^ word) * 0x9e3779b97f4a7c15
	}
	return hash
}

// leaves reports whether a part of the allowance is at least √p ÷ divisor, where p is the connection's
// part of the traffic. Outside TCP the first eighth of that counts as a sixteenth of what it is.
func (c connection) leaves(room number, divisor int) bool {
	if c.connections == nil || c.sum == 0 {
		return true
	}
	p := whole(c.count + c.cells).div(whole(c.sum + c.cells))
	if first := p.atMost(whole(1).div(whole(8))); !c.isTCP {
		p = p.sub(first).add(first.div(whole(16)))
	}
	root := room.mul(whole(divisor))
	return root.mul(root).cmp(p) >= 0
}

// charge counts the packet, and halves all counts after every 512. It returns nil if the flow was not busy.
func (c connection) charge(restAt number) *connections {
	if c.connections == nil {
		return nil
	}
	c.hasOtherLimit = false
	*c.slot = slot{c.count + c.cells, c.ownTag}
	c.restAt, c.sum, c.packets = restAt, c.sum+c.cells, c.packets+1
	if c.packets%512 == 0 {
		c.sum /= 2
		for i := range c.slots {
			c.slots[i].count /= 2
		}
	}
	return c.connections
}

// roomIn returns the part of an allowance that is not spent, rounded up to 4096ths.
func roomIn(spent, allowance number) number {
	if coarse := whole(1 << 16); allowance.cmp(whole(1<<48)) >= 0 {
		spent, allowance = spent.div(coarse).floor(), allowance.div(coarse).floor()
	}
	if spent.cmp(allowance) >= 0 {
		return number{}
	}
	return allowance.sub(spent).div(allowance).mul(whole(4096)).ceil().div(whole(4096))
}

// nanosFor returns the time in which a flow that has used so much comes to rest.
func (l limit) nanosFor(used number) number { return used.div(l.perNano).ceil() }
