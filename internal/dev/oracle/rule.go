package oracle

import (
	"net/netip"
	"time"

	"github.com/weir/weir/policer"
)

type rule struct {
	policer.Rule
	stats  policer.RuleStats
	flows  map[policer.Flow]*flow
	gate   *gate
	born   time.Time
	totals []*total
	// Tags and the counts of connections outlast the records of their flows.
	connections map[policer.Flow]*connections
	tags        map[policer.Flow]tag
	past        past
	// protect is the policy's.
	protect []netip.Prefix
	// heldUntil has the ends of penalties, which leave the flows' records as they are.
	heldUntil map[policer.Flow]time.Time
}

// A flow is a record, with the limit that it was kept under, and since when that had held.
type flow struct {
	meter
	period
	strikes int
	// isImmune says that a protected packet has ended a penalty during this record.
	isImmune bool
}

// An answer is one rule's say on a packet.
type answer struct {
	verdict  policer.Verdict
	exceeded bool
	wait     time.Duration
	// charge is nil where the packet costs the rule nothing.
	charge func()
}

var drop = answer{verdict: policer.Drop, exceeded: true}

const protoTCP = 6

func (r *rule) answer(p Packet, now time.Time) (a answer) {
	key := p.Flow(r.Rule)
	isProtected := r.protects(p)
	o, history, ended := r.override(key, now, isProtected)
	r.noteMember(key, now, isProtected)
	switch {
	case r.Block || o.Block:
		return drop
	case o.Exempt:
		return answer{}
	case o.Group != "":
		key = policer.Flow{Group: o.Group}
	}
	enter := func() {}
	if r.NewFlows != (policer.Rate{}) && !r.gate.known[key] && !r.gate.named[key] && len(o.Flows) == 0 {
		if enter = r.gate.ask(r.NewFlows, now); enter == nil {
			r.stats.NewFlowsRefused += p.Size.Packets
			return r.excess()
		}
	}
	l := limitOf(r.Rule, o)
	share := r.share(key, o, l, now)
	defer func() { share.count(p.Size, a.exceeded) }()
	f := r.flow(key, history, now, ended)
	if now.Before(r.heldUntil[key]) {
		if !isProtected {
			return r.excess()
		}
		f.isImmune = r.flows[key] == f
	}
	delete(r.heldUntil, key)

	first, all := r.cost(p)
	used := f.advance(l, instant(now))
	var conn connection
	spent, burst := l.nanosFor(used), l.refill().floor()
	room := roomIn(spent.add(all.div(l.perNano).floor()), burst)
	shareRoom, isAtShare := share.room(all)
	mayBorrow := r.FairConnections && share.admitsAsDebt(first, all)
	if mayBorrow {
		shareRoom = shareRoom.atLeast(whole(1).div(whole(64)))
	}
	byShare := isAtShare && shareRoom.cmp(room) < 0
	if byShare {
		room = shareRoom
	}
	if r.FairConnections && (isAtShare || r.flows[key] == f && spent.add(spent).cmp(burst) > 0) {
		conn = r.connection(key, p, instant(now), spent)
	}
	charge := func() {
		f.charge(l, all)
		r.connections[key] = conn.charge(instant(now).add(l.nanosFor(used.add(all))))
		share.charge(all)
		enter()
		r.flows[key], r.gate.known[key] = f, true
	}
	if p.follows != nil {
		return p.follows.answerFor(r, p, charge)
	}
	short := used.add(first).sub(l.allowance).atLeast(number{})
	fits := short.isZero() && (share.admits(first) || mayBorrow)
	mayOwe := r.Action.Kind == policer.ActionECN && !r.FairConnections
	fitsAsDebt := mayOwe && short.cmp(l.allowance) <= 0 && share.admitsAsDebt(first, all)

	switch kind := r.Action.Kind; {
	case isQueue(r.Rule) && short.isZero() && !used.isZero():
		return answer{policer.Delay, true, used.div(l.perNano).duration(), charge}
	case fits && conn.leaves(room, 8) && (!r.marksECN(p) || conn.leaves(room, 4)):
		return answer{charge: charge}
	case r.marksECN(p) && (fitsAsDebt || fits && conn.leaves(room, 8)):
		return answer{verdict: policer.Mark, exceeded: true, charge: charge}
	case kind == policer.ActionECN && p.Proto == protoTCP && (used.cmp(l.allowance) > 0 || share.isInDebt()) && fitsAsDebt:
		return answer{exceeded: true, charge: charge}
	case kind == policer.ActionDelay && !isQueue(r.Rule) && short.div(l.perNano).cmp(whole(maxDelay(r.Rule))) <= 0:
		return answer{policer.Delay, true, short.div(l.perNano).duration(), charge}
	}
	if byOwnRate := !short.isZero() || fits && !byShare; byOwnRate && r.flows[key] == f && !isProtected {
		r.strike(key, now)
	}
	return r.excess()
}

func (r *rule) marksECN(p Packet) bool {
	return r.Action.Kind == policer.ActionECN && p.TOS&ecnBits != 0
}

// excess is the answer for a packet that costs the rule nothing.
func (r *rule) excess() answer {
	switch r.Action.Kind {
	case policer.ActionCount:
		return answer{exceeded: true}
	case policer.ActionDSCP, policer.ActionMark:
		return answer{verdict: policer.Mark, exceeded: true}
	default:
		return drop
	}
}

// cost returns what a packet is judged by, and what it is charged.
func (r *rule) cost(p Packet) (first, all number) {
	if !inBytes(r.Rule) {
		return whole(1), whole(p.Size.Packets)
	}
	overhead := whole(r.OverheadBytes)
	return overhead.add(whole(p.FirstBytes)), overhead.mul(whole(p.Size.Packets)).add(whole(p.Size.Bytes))
}

// flow returns the key's record under the last limit of the history, or a new record. The history
// counts only from when an override ended.
func (r *rule) flow(key policer.Flow, h history, now, ended time.Time) *flow {
	current := h[len(h)-1]
	l := current.limit
	if f := r.flows[key]; f != nil && clone(f.meter).advance(f.limit, instant(now)).isZero() {
		delete(r.flows, key)
	} else if f != nil {
		start := latest(f.since, ended)
		for _, next := range h.from(start) {
			if !f.limit.equal(next.limit) && !f.advance(f.limit, instant(latest(start, next.since))).isZero() {
				f.convert(f.limit, next.limit, r.Rule)
				if c := r.connections[key]; c != nil {
					c.hasOtherLimit = true
				}
			}
			f.period = next
		}
		if !f.advance(f.limit, instant(now)).isZero() {
			return f
		}
		delete(r.flows, key)
	}
	f := &flow{meter: newMeter(r.Rule, instant(now)), period: current}
	if r.StartEmpty {
		accrued := l.perNano.mul(instant(now).sub(instant(r.born)))
		f.charge(l, l.allowance.sub(accrued).atLeast(number{}))
	}
	return f
}
