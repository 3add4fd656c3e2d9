package classify

import (
	"encoding/binary"

	"github.com/weir/weir/internal/keys"
	"github.com/weir/weir/policer"
)

// A Pattern tests the sixteen bytes of a payload that end at End, as two little-endian words.
// It has the layout of struct pattern in bpf/types.h.
type Pattern struct {
	Value, Mask [2]uint64
	// Set holds the rules that do not list the pattern, as Classifier.Sets says.
	Set uint64
	End uint32
}

func newPattern(source policer.Pattern) Pattern {
	var value, mask [keys.MaxPatternBytes]byte
	for i, b := range source.Bytes {
		at := len(value) - len(source.Bytes) + i
		mask[at] = 0xff
		if len(source.Mask) > 0 {
			mask[at] = source.Mask[i]
		}
		value[at] = b & mask[at]
	}
	return Pattern{Value: wordsOf(&value), Mask: wordsOf(&mask), End: uint32(source.Offset + len(source.Bytes))}
}

func wordsOf(b *[keys.MaxPatternBytes]byte) [2]uint64 {
	return [2]uint64{binary.LittleEndian.Uint64(b[:]), binary.LittleEndian.Uint64(b[8:])}
}

func (p *Pattern) isIn(payload []byte) bool {
	if int(p.End) > len(payload) {
		return false
	}
	var window [keys.MaxPatternBytes]byte
	bytes := min(int(p.End), len(window))
	copy(window[len(window)-bytes:], payload[int(p.End)-bytes:])
	words := wordsOf(&window)
	return words[0]&p.Mask[0] == p.Value[0] && words[1]&p.Mask[1] == p.Value[1]
}

func (b *builder) addPatterns(field int) {
	var patterns []Pattern
	listedBy := map[Pattern]*RuleSet{}
	for rule, m := range b.matches {
		for _, source := range m.Payload {
			pattern := newPattern(source)
			if listedBy[pattern] == nil {
				patterns, listedBy[pattern] = append(patterns, pattern), new(RuleSet)
			}
			listedBy[pattern].Add(rule)
			b.index.WithPayload.Add(rule)
			b.index.Fields |= 1 << field
		}
	}
	b.index.Spans[field][0] = Span{First: uint32(len(b.Patterns)), Count: uint32(len(patterns))}
	for _, pattern := range patterns {
		others := b.index.WithPayload
		others.remove(listedBy[pattern])
		pattern.Set = b.setID(others)
		b.Patterns = append(b.Patterns, pattern)
	}
}

// keepByPayload removes the rules that list patterns, none of which is in the payload.
func (c *Classifier) keepByPayload(rules *RuleSet, unmet RuleSet, span Span, payload []byte) {
	for i := range span.Count {
		if pattern := &c.Patterns[span.First+i]; pattern.isIn(payload) {
			c.keep(&unmet, pattern.Set)
		}
	}
	rules.remove(&unmet)
}
