package policer

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/weir/weir/internal/input"
)

// parseFlowName reads a name with exactly the fields in per or, if per is zero, with any.
func parseFlowName(name string, per Fields) (Flow, error) {
	f, err := parseFlow(strings.TrimSpace(name), per)
	if err != nil {
		return Flow{}, fmt.Errorf("flow %w", err)
	}
	return f, nil
}

// ParseFlow reads the name of one of the rule's flows, such as src=192.0.2.7,dport=53 or
// group=NAME. It has the fields of Per, in any order; with one field the bare value will do.
// A bare address is cut to the rule's prefix length, so that any host of a /64 names that /64.
// A prefix that is longer than that is an error, as it would stand for its neighbours too.
// An IPv4-mapped address, such as ::ffff:192.0.2.7, means its IPv4 address.
func (r Rule) ParseFlow(name string) (Flow, error) {
	f, err := r.parseFlowAsWritten(name)
	return r.unmapFlow(f), err
}

// parseFlowAsWritten leaves IPv4-mapped addresses as they are, for [Rule.unmapOverrides].
func (r *Rule) parseFlowAsWritten(name string) (Flow, error) {
	if r.Per == 0 {
		return Flow{}, input.Errorf("rule %s has no rate, and so no flows", input.Quote(r.Name))
	}
	f, err := parseFlowName(name, r.Per)
	if err != nil {
		return Flow{}, err
	}
	plain := f.unmapped()
	for i, prefix := range [...]netip.Prefix{plain.Src, plain.Dst} {
		if r.mask(prefix) != prefix && hasLength(name, fieldNames[i]) {
			return Flow{}, r.tooNarrow(prefix)
		}
	}
	if plain == f {
		f.Src, f.Dst = r.mask(f.Src), r.mask(f.Dst)
	}
	return f, nil
}

// hasLength reports whether a flow's name gives a field as a prefix, and not as a bare address.
func hasLength(name, field string) bool {
	for part := range strings.SplitSeq(name, ",") {
		word, _, named := strings.Cut(part, "=")
		if !named || strings.EqualFold(strings.TrimSpace(word), field) {
			return strings.Contains(part, "/")
		}
	}
	return false
}

func (r *Rule) tooNarrow(p netip.Prefix) error {
	key := "prefix6"
	if p.Addr().Is4() {
		key = "prefix4"
	}
	return input.Errorf("flow %s is narrower than the rule's flows, which %s makes /%d: name %s, or set %[2]s to %[5]d",
		p, key, r.prefixLength(p.Addr()), r.mask(p), p.Bits())
}

func (r *Rule) mask(p netip.Prefix) netip.Prefix {
	if length := r.prefixLength(p.Addr()); p.Bits() > length {
		return netip.PrefixFrom(p.Addr(), length).Masked()
	}
	return p
}

func parseFlow(name string, per Fields) (Flow, error) {
	var f Flow
	first, rest, named := strings.Cut(name, "=")
	switch {
	case name == "":
		return f, input.Errorf("is empty: name one, like %s", exampleFlow(per))
	case named && strings.EqualFold(strings.TrimSpace(first), "group"):
		group, err := parseName(strings.TrimSpace(rest))
		if err != nil {
			return f, fmt.Errorf("%s: the group's name %w", input.Quote(name), err)
		}
		return Flow{Group: group}, nil
	case strings.EqualFold(name, "all") && per&^PerAll == 0:
		return Flow{Fields: PerAll}, nil
	case !named && per.isSingle():
		f.Fields = per
		err := flowFields[slices.IndexFunc(flowFields, func(field flowField) bool { return field.bit == per })].parse(&f, name)
		return f, err
	case !named:
		return f, wrongFields(name, per)
	}
	for part := range strings.SplitSeq(name, ",") {
		if err := f.addField(part); err != nil {
			return f, fmt.Errorf("%s: %w", input.Quote(name), err)
		}
	}
	if per != 0 && f.Fields != per {
		return f, wrongFields(name, per)
	}
	return f, f.checkFamily()
}

// addField reads one part of a name, such as dport=53.
func (f *Flow) addField(part string) error {
	word, value, named := strings.Cut(part, "=")
	if !named {
		return input.Errorf("%s does not name its field: write it like dport=53", input.Quote(part))
	}
	i, err := parseChoice("field", strings.TrimSpace(word), flowFieldNames)
	if err != nil {
		return err
	}
	if f.Fields&flowFields[i].bit != 0 {
		return input.Errorf("%s is given twice: a name has one value for each field", flowFieldNames[i])
	}
	f.Fields |= flowFields[i].bit
	return flowFields[i].parse(f, strings.TrimSpace(value))
}

func (f Flow) checkFamily() error {
	if f.Src.IsValid() && f.Dst.IsValid() && f.Src.Addr().Is4() != f.Dst.Addr().Is4() && !f.isMapped() {
		return input.Errorf("%s mixes IPv4 and IPv6: no packet has both", input.Quote(f.String()))
	}
	return nil
}

func wrongFields(name string, per Fields) error {
	if per == 0 {
		return input.Errorf("%s does not name its fields: write it like %s", input.Quote(name), exampleFlow(per))
	}
	return input.Errorf("%s does not have the fields of a rule that is per %s: write it like %s", input.Quote(name), per, exampleFlow(per))
}

func exampleFlow(per Fields) Flow {
	if per == 0 {
		per = PerSrc
	}
	return Flow{
		Src: netip.MustParsePrefix("192.0.2.7/32"), Dst: netip.MustParsePrefix("198.51.100.1/32"),
		Proto: protocols.names["udp"], SrcPort: 40000, DstPort: 53, VLAN: 10, Interface: "veth7", Fields: per,
	}
}

// splitFlows splits several names in one text. Semicolons and line ends part any names;
// commas and spaces part only those that cannot hold any themselves. A group whose name holds
// a separator stands alone, as in group="Doe, J.".
func splitFlows(text string, per Fields) []string {
	if quoted, ok := strings.CutPrefix(text, groupPrefix+`"`); ok {
		if name, err := strconv.Unquote(`"` + quoted); err == nil {
			return []string{groupPrefix + name}
		}
	}
	separators := ";\n"
	if per.isSingle() {
		separators = ";\n,"
		if !strings.Contains(text, "=") {
			separators = ";\n, \t"
		}
	}
	return strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(separators, r) })
}
