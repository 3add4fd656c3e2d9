package policer

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/weir/weir/internal/keys"
)

// codeTables holds the names of each key of the kind keys.Codes.
var codeTables = map[string]codeTable{protocols.kind: protocols, codePoints.kind: codePoints}

// matchField returns the way from a rule to the values of a match key.
func matchField[V any](k *keys.Match) func(*Rule) *V {
	return func(r *Rule) *V { return keys.Values[V](k, &r.Match) }
}

func bindMatch(k *keys.Match) *binding[Rule] {
	switch k.Kind {
	case keys.Prefixes:
		return many(matchField[[]netip.Prefix](k), parsePrefix, formatPrefix)
	case keys.Codes:
		return many(matchField[[]uint8](k), codeTables[k.Names].parse, codeTables[k.Names].formatter())
	case keys.Ranges:
		return many(matchField[[]Range](k), func(text string) (Range, error) { return parseRange(text, k.Most) }, formatRange)
	}
	return question(matchField[*bool](k))
}

func (m Match) clone() Match {
	for i := range keys.Matches {
		switch k := &keys.Matches[i]; k.Kind {
		case keys.Prefixes:
			cloneList(keys.Values[[]netip.Prefix](k, &m))
		case keys.Codes:
			cloneList(keys.Values[[]uint8](k, &m))
		case keys.Ranges:
			cloneList(keys.Values[[]Range](k, &m))
		case keys.Question:
			if answer := keys.Values[*bool](k, &m); *answer != nil {
				*answer = new(**answer)
			}
		}
	}
	return m
}

func cloneList[V any](list *[]V) { *list = slices.Clone(*list) }

// check returns the first fault, and the key to blame for it.
func (m *Match) check() (string, error) {
	for i := range keys.Matches {
		k := &keys.Matches[i]
		asked, err := m.checkValues(k)
		if err != nil {
			return k.Name, err
		}
		isPossible := func(proto uint8) bool { return slices.Contains(k.Protocols, proto) }
		if asked > 0 && k.Protocols != nil && len(m.Proto) > 0 && !slices.ContainsFunc(m.Proto, isPossible) {
			return "proto", invalidf("no packet can match: %s", k.ProtocolsText)
		}
		if asked > maxValues && k.Kind != keys.Prefixes {
			return k.Name, invalidf("a match lists at most %d values of a key other than src and dst: use ranges", maxValues)
		}
	}
	return "", nil
}

// checkValues returns how many values of a key a packet must have one of.
func (m *Match) checkValues(k *keys.Match) (asked int, err error) {
	switch k.Kind {
	case keys.Prefixes:
		prefixes := *keys.Values[[]netip.Prefix](k, m)
		for _, prefix := range prefixes {
			if err := checkPrefix(prefix); err != nil {
				return 0, fmt.Errorf("%s %w", k.Name, err)
			}
		}
		return len(prefixes), nil
	case keys.Codes:
		codes := *keys.Values[[]uint8](k, m)
		if len(codes) > 0 && uint16(slices.Max(codes)) > k.Most {
			return 0, invalidf("%s %d is out of range: %ss run from 0 to %d", k.Name, slices.Max(codes), k.Names, k.Most)
		}
		return len(codes), nil
	case keys.Ranges:
		ranges := *keys.Values[[]Range](k, m)
		for _, r := range ranges {
			if r.First > r.Last || r.Last > k.Most {
				return 0, invalidf("%s %s is not a rising range from 0 to %d", k.Name, formatRange(r), k.Most)
			}
		}
		return len(ranges), nil
	}
	if answer := *keys.Values[*bool](k, m); answer != nil && *answer {
		return 1, nil
	}
	return 0, nil
}
