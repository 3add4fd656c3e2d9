package policer

import (
	"slices"

	"github.com/weir/weir/internal/input"
	"github.com/weir/weir/internal/keys"
	"github.com/weir/weir/internal/packet"
)

// checkPossible refuses keys that contradict each other. Their values must be valid.
func (m *Match) checkPossible() (string, error) {
	protocols, name, err := m.possibleProtocols()
	if err != nil {
		return name, err
	}
	hasType := func(t ICMPType) bool {
		numbers, _ := keys.ICMPNumbers(string(t))
		has := func(f packet.Family) bool {
			return numbers[f] != keys.NoICMPType && slices.Contains(protocols, keys.ICMPProtocols[f])
		}
		return has(packet.IPv4) || has(packet.IPv6)
	}
	switch {
	case len(m.ICMPType) > 0 && !slices.ContainsFunc(m.ICMPType, hasType):
		return "icmp-type", input.Errorf("no packet can match: %s has no type %s, so change proto or icmp-type", formatProto(protocols[0]), m.ICMPType[0])
	case m.SYN != nil && len(m.TCPFlags) > 0 && !slices.ContainsFunc(m.TCPFlags, m.suitsSYN):
		return "syn", input.Errorf("no packet can match: syn contradicts tcp-flags, so remove one")
	case len(m.Length) > 0 && len(m.Payload) > 0 && !slices.ContainsFunc(m.Payload, m.hasRoomFor):
		return "length", input.Errorf("no packet can match: length, which counts the headers too, leaves no room for the payload")
	case m.Not != nil && m.isWithinNot(protocols):
		return keyNot, input.Errorf("no packet can match: all that the match takes, its not takes away")
	}
	return "", nil
}

// possibleProtocols returns the protocols that every key allows, or nil if no key narrows them.
func (m *Match) possibleProtocols() (protocols []uint8, blamed string, err error) {
	protocols, blamed = slices.Clone(m.Proto), "proto"
	for i := range keys.Matches {
		k := &keys.Matches[i]
		if asked, _ := m.checkValues(k); asked == 0 || k.Protocols == nil {
			continue
		}
		allows := func(proto uint8) bool { return slices.Contains(k.Protocols, proto) }
		switch {
		case len(m.Proto) > 0 && !slices.ContainsFunc(m.Proto, allows):
			return nil, "proto", input.Errorf("no packet can match: %s", k.ProtocolsText)
		case len(protocols) == 0:
			protocols = slices.Clone(k.Protocols)
		case !slices.ContainsFunc(protocols, allows):
			return nil, k.Name, input.Errorf("no packet can match: no protocol here has both %s and %s, so remove one", blamed, k.Name)
		}
		protocols, blamed = slices.DeleteFunc(protocols, func(proto uint8) bool { return !allows(proto) }), k.Name
	}
	return protocols, "", nil
}

func (m *Match) suitsSYN(f TCPFlags) bool {
	const syn, ack = 0x02, 0x10
	if *m.SYN {
		return f.Clear&syn == 0 && f.Set&ack == 0
	}
	return f.Set&syn == 0 || f.Clear&ack == 0
}

func (m *Match) hasRoomFor(p Pattern) bool {
	const leastHeaderBytes = 28
	return slices.ContainsFunc(m.Length, func(r Range) bool { return int(r.Last) >= leastHeaderBytes+p.Offset+len(p.Bytes) })
}

// isWithinNot finds the plain cases: each key of Not lists all that the match has for that key.
func (m *Match) isWithinNot(protocols []uint8) bool {
	taken, spared := Rule{Match: *m}, Rule{Match: *m.Not}
	taken.Match.Proto = protocols
	for i := range keys.Matches {
		b := bindMatch(&keys.Matches[i])
		if !b.isSet(&spared) {
			continue
		}
		if !b.isSet(&taken) {
			return false
		}
		listed := map[string]bool{}
		for _, value := range b.values(&spared) {
			listed[value] = true
		}
		if slices.ContainsFunc(b.values(&taken), func(value string) bool { return !listed[value] }) {
			return false
		}
	}
	return true
}
