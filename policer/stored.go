package policer

import (
	"encoding/binary"
	"net/netip"
)

// The stored form, version 1. A number is an unsigned varint, text is a length and its
// bytes, and a list is a length and its items.
//
//	policy    "weir" version flags list(rule)
//	rule      text(name) list(text(key) list(text(value))) list(rate) list(override)
//	rate      text, as ParseRate reads it
//	override  flags [index of rate] [packets bytes nanoseconds] [text(group)] [Unix nanoseconds] list(flow)
//	flow      the rule's fields in their order: a number, or for an address text(bytes) and its length
//
// Keys and their values are spelled as in a policy file, which is a promise already.
// Overrides are binary, as there may be a million. Every later release must read this.
const (
	storedMagic   = "weir"
	storedVersion = 1
)

// The flags of a stored policy.
const (
	storedMonitor = 1 << iota
	storedDropUnparsed
)

// The flags of a stored override. The last four say which of its parts follow.
const (
	storedExempt = 1 << iota
	storedBlock
	storedRate
	storedBurst
	storedGroup
	storedUntil
)

// MarshalBinary returns a valid policy in the form in which an attachment keeps it: compact,
// the same bytes for equal policies, and readable by every later release.
func (p *Policy) MarshalBinary() ([]byte, error) {
	if err := p.Validate(); err != nil {
		return nil, err
	}
	e := encoder(storedMagic)
	e.number(storedVersion)
	e.flags(p.Monitor, p.DropUnparsed)
	e.count(len(p.Rules))
	for i := range p.Rules {
		e.rule(&p.Rules[i])
	}
	return e, nil
}

type encoder []byte

func (e *encoder) number(n uint64) { *e = binary.AppendUvarint(*e, n) }

func (e *encoder) count(n int) { e.number(uint64(n)) }

func (e *encoder) text(text string) {
	e.count(len(text))
	*e = append(*e, text...)
}

func (e *encoder) texts(texts []string) {
	e.count(len(texts))
	for _, text := range texts {
		e.text(text)
	}
}

// flags writes one bit for each, the first lowest.
func (e *encoder) flags(set ...bool) (flags uint64) {
	for i, on := range set {
		if on {
			flags |= 1 << i
		}
	}
	e.number(flags)
	return flags
}

func (e *encoder) rule(r *Rule) {
	e.text(r.Name)
	var set []*key
	for _, k := range allKeys {
		if k.rule != nil && k.rule.isSet(r) {
			set = append(set, k)
		}
	}
	e.count(len(set))
	for _, k := range set {
		e.text(k.Name)
		e.texts(k.rule.values(r))
	}

	var rates []string
	rateIndex := map[Rate]int{}
	for i := range r.Overrides {
		rate := r.Overrides[i].Rate
		if _, known := rateIndex[rate]; !known && rate != (Rate{}) {
			rateIndex[rate], rates = len(rates), append(rates, rate.String())
		}
	}
	e.texts(rates)
	e.count(len(r.Overrides))
	for i := range r.Overrides {
		e.override(&r.Overrides[i], rateIndex)
	}
}

func (e *encoder) override(o *Override, rateIndex map[Rate]int) {
	flags := e.flags(o.Exempt, o.Block, o.Rate != Rate{}, o.Burst != Burst{}, o.Group != "", !o.Until.IsZero())
	if flags&storedRate != 0 {
		e.count(rateIndex[o.Rate])
	}
	if flags&storedBurst != 0 {
		e.number(o.Burst.Packets)
		e.number(o.Burst.Bytes)
		e.number(uint64(o.Burst.Time))
	}
	if flags&storedGroup != 0 {
		e.text(o.Group)
	}
	if flags&storedUntil != 0 {
		e.number(uint64(o.Until.UnixNano()))
	}
	e.count(len(o.Flows))
	for _, f := range o.Flows {
		e.flow(f)
	}
}

func (e *encoder) flow(f Flow) {
	for i, prefix := range [...]netip.Prefix{f.Src, f.Dst} {
		if f.Fields&(PerSrc<<i) != 0 {
			e.text(string(prefix.Addr().AsSlice()))
			e.count(prefix.Bits())
		}
	}
	for i, value := range [...]uint16{uint16(f.Proto), f.SrcPort, f.DstPort, f.VLAN} {
		if f.Fields&(PerProto<<i) != 0 {
			e.number(uint64(value))
		}
	}
}
