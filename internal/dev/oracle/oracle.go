// Package oracle is a slow, plain model of what a policy means, in rational numbers. Tests hold
// the engines to it, so it shares only types with them: it works out its own defaults, reads no
// packet bytes, and never forgets a flow.
package oracle

import (
	"cmp"
	"slices"
	"time"

	"github.com/weir/weir/policer"
)

// A Model judges packets by a valid policy.
type Model struct {
	policy    *policer.Policy
	rules     []*rule
	stats     policer.Stats
	datagrams map[datagramName]*datagram
	bans      []policer.Ban
	discovery discoveryLimit
	// now is the latest packet's time, and zero before the first.
	now time.Time
}

// New returns a model that has seen no packet.
func New(p *policer.Policy) *Model {
	m := new(Model)
	m.Change(p)
	return m
}

// Change replaces the policy, at the time of the latest packet.
func (m *Model) Change(p *policer.Policy) {
	old := m.rules
	m.datagrams = map[datagramName]*datagram{}
	m.policy, m.rules = p, nil
	for _, written := range p.Rules {
		r := &rule{Rule: written, flows: map[policer.Flow]*flow{}, born: m.now, gate: newGate()}
		r.stats.Name, r.protect, r.heldUntil = r.Name, p.Protect, map[policer.Flow]time.Time{}
		r.tags, r.connections = map[policer.Flow]tag{}, map[policer.Flow]*connections{}
		var totals []*total
		if i := slices.IndexFunc(old, func(o *rule) bool { return o.Name == r.Name }); i >= 0 {
			r.stats, r.born, totals = old[i].stats, old[i].born, old[i].totals
			r.inherit(old[i])
		}
		r.forgetGroups()
		r.newTotals(totals, m.now)
		r.noteChange(m.now)
		r.noteNamed()
		m.rules = append(m.rules, r)
	}
}

// Reset forgets the flows, or all flows, of the rule, or of all rules.
func (m *Model) Reset(name string, flows ...policer.Flow) {
	for _, r := range m.rules {
		if name != "" && name != r.Name {
			continue
		}
		if len(flows) == 0 {
			clear(r.flows)
			clear(r.tags)
			clear(r.heldUntil)
			r.gate.last = time.Time{}
			for _, t := range r.totals {
				t.level = number{}
			}
		}
		for _, f := range flows {
			delete(r.flows, f)
			delete(r.tags, f)
			delete(r.heldUntil, f)
		}
	}
}

// Stats returns the counters.
func (m *Model) Stats() policer.Stats {
	stats := m.stats
	for _, r := range m.rules {
		stats.Rules = append(stats.Rules, r.stats)
		stats.Pools = append(stats.Pools, r.poolStats(m.now)...)
	}
	return stats
}

// Judge charges and counts the packet.
func (m *Model) Judge(p Packet) policer.Decision {
	if m.now.IsZero() {
		for _, r := range m.rules {
			r.born = p.Time
		}
	}
	if p.Time.After(m.now) {
		m.now = p.Time
	}

	var d policer.Decision
	switch {
	case m.isBanned(p):
		d.Verdict, d.Banned = policer.Drop, true
		add(&m.stats.Banned, p.Size)
	case p.Unparsed && !p.Uncaptured && !m.policy.PassUnparsed:
		d.Verdict = policer.Drop
	case p.Fragment && !m.policy.FragmentsApart:
		d = m.judgeFragment(p)
	case !p.NonIP:
		p.isHidden = p.isDiscovery() && m.discovery.admits(p, m.now)
		d = m.askRules(p)
	}
	d.Size, d.Monitor = p.Size, m.policy.Monitor && !d.Banned

	add(&m.stats.Total, p.Size)
	add([]*policer.Count{&m.stats.Passed, &m.stats.Marked, &m.stats.Delayed, &m.stats.Dropped}[d.Verdict], p.Size)
	if p.NonIP {
		add(&m.stats.NonIP, p.Size)
	}
	if p.Unparsed {
		add(&m.stats.Unparsed, p.Size)
	}
	return d
}

// rulesFor returns the rules that see the packet.
func (m *Model) rulesFor(p Packet) (seeing []*rule) {
	exempted, surelyExempted := false, false
	for _, r := range m.rules {
		matches := !exempted && p.matches(r.Match)
		maybe, surely := p.firstMatches(r.Match)
		if matches || p.isOrphan && maybe && !surelyExempted && inBytes(r.Rule) {
			seeing = append(seeing, r)
		}
		exempted = exempted || r.Exempt && matches
		surelyExempted = surelyExempted || r.Exempt && surely
	}
	return seeing
}

func (m *Model) askRules(p Packet) (d policer.Decision) {
	var charges []func()
	var excessMarks []policer.Action
	if p.follows != nil {
		d = p.follows.decision
	}
	for _, r := range m.rulesFor(p) {
		add(&r.stats.Matched, p.Size)
		if r.Exempt {
			continue
		}
		a := r.answer(p, m.now)
		if p.leads != nil {
			p.leads.answers[r.Name] = a
		}
		if a.exceeded {
			add(&r.stats.Exceeded, p.Size)
		}
		if a.charge != nil {
			charges = append(charges, a.charge)
		}
		if a.verdict > d.Verdict {
			d.Verdict, d.Rule = a.verdict, r.Name
		}
		d.Delay = max(d.Delay, a.wait)
		if a.verdict == policer.Mark {
			excessMarks = append(excessMarks, r.Action)
		}
		if a.charge != nil && !a.exceeded {
			mark(&d, r.Conform)
		}
	}
	for _, action := range excessMarks {
		mark(&d, action)
	}
	if d.Verdict == policer.Drop {
		return policer.Decision{Verdict: policer.Drop, Rule: d.Rule}
	}
	for _, charge := range charges {
		charge()
	}
	return d
}

func mark(d *policer.Decision, a policer.Action) {
	switch a.Kind {
	case policer.ActionDSCP:
		d.TOS, d.TOSMask = d.TOS&ecnBits|a.DSCP<<2, d.TOSMask|^ecnBits
	case policer.ActionECN:
		d.TOS, d.TOSMask = d.TOS|ecnBits, d.TOSMask|ecnBits
	case policer.ActionMark:
		// The later mark wins the bits that its mask selects.
		mask := cmp.Or(a.MarkMask, 1<<32-1)
		d.Mark, d.MarkMask = d.Mark&^mask|a.Mark&mask, d.MarkMask|mask
	}
}

func add(to *policer.Count, size policer.Count) {
	to.Packets += size.Packets
	to.Bytes += size.Bytes
}
