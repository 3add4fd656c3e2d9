package explain

import (
	"strings"

	"github.com/weir/weir/policer"
)

// match says which packets a rule sees.
func match(r policer.Rule) string {
	values := func(key string) string { return join(strings.Split(r.Get(key), ","), "or") }
	m, phrases := r.Match, []string{"IP packets"}
	if len(m.Proto) > 0 {
		phrases[0] = "packets of protocol " + values("proto")
		if !strings.ContainsAny(r.Get("proto")[:1], "0123456789") {
			phrases[0] = values("proto") + " packets"
		}
	}
	for _, phrase := range []struct {
		applies   bool
		text, key string
	}{
		{len(m.Src) > 0, "from ", "src"},
		{len(m.SrcPort) > 0, "from port ", "sport"},
		{len(m.Dst) > 0, "to ", "dst"},
		{len(m.DstPort) > 0, "to port ", "dport"},
		{len(m.VLAN) > 0, "on VLAN ", "vlan"},
		{len(m.DSCP) > 0, "with DSCP ", "has-dscp"},
	} {
		if phrase.applies {
			phrases = append(phrases, phrase.text+values(phrase.key))
		}
	}
	var kinds []string
	if m.SYN != nil {
		kinds = append(kinds, choose(*m.SYN, "open a TCP connection", "do not open a TCP connection"))
	}
	if m.Fragment != nil {
		kinds = append(kinds, choose(*m.Fragment, "are fragments", "are not fragments"))
	}
	if len(kinds) > 0 {
		phrases = append(phrases, "that "+join(kinds, "and"))
	}
	if len(phrases) == 1 {
		return "all " + phrases[0]
	}
	return strings.Join(phrases, " ")
}

func choose(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}
