package oracle

import (
	"net/netip"
	"time"

	"github.com/weir/weir/policer"
)

type datagramName struct {
	src, dst netip.Addr
	id       uint32
	vlan     uint16
	proto    uint8
}

// A datagram is what became of a first fragment.
type datagram struct {
	first     Packet
	at        time.Time
	dataBytes int
	decision  policer.Decision
	// answers has those of the rules that saw it, by their names.
	answers map[string]answer
}

func (m *Model) judgeFragment(p Packet) policer.Decision {
	name := datagramName{src: p.Src, dst: p.Dst, id: p.FragmentID, vlan: p.VLAN}
	if p.Src.Is4() {
		name.proto = p.Proto
	}
	dataBytes := max(p.FragmentBytes, 8)
	if !p.LaterFragment {
		g := &datagram{first: p, at: m.now, dataBytes: dataBytes, answers: map[string]answer{}}
		p.leads = g
		g.decision, m.datagrams[name] = m.askRules(p), g
		return g.decision
	}
	if g := m.datagrams[name]; g != nil && m.now.Sub(g.at) < 30*time.Second && g.dataBytes+dataBytes <= 65535 {
		g.dataBytes += dataBytes
		p.SrcPort, p.DstPort, p.Proto, p.follows = g.first.SrcPort, g.first.DstPort, g.first.Proto, g
	}
	return m.askRules(p)
}

// answerFor repeats the rule's answer to the first fragment, at the cost of a later one.
func (g *datagram) answerFor(r *rule, p Packet, charge func()) answer {
	a := g.answers[r.Name]
	switch {
	case !a.exceeded:
		return answer{charge: charge}
	case r.Action.Kind == policer.ActionDelay:
		return answer{a.verdict, true, a.wait, charge}
	}
	return r.excess(p)
}
