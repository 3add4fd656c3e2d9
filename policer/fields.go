package policer

import (
	"math/bits"
	"strings"

	"github.com/weir/weir/internal/input"
)

// fieldNames has the name of each bit of Fields, and then that of PerFlow.
var fieldNames = []string{"src", "dst", "proto", "sport", "dport", "vlan", "all", "interface", "flow"}

// flowFieldNames has the name of each of flowFields.
var flowFieldNames = (^PerAll).names()

// parseFields reads one or more names of fields.
func parseFields(text string) (Fields, error) {
	var fields Fields
	for word := range strings.FieldsSeq(strings.ReplaceAll(text, ",", " ")) {
		i, err := parseChoice("field", word, fieldNames)
		if err != nil {
			return 0, err
		}
		if fieldNames[i] == "flow" {
			fields |= PerFlow
		} else {
			fields |= 1 << i
		}
	}
	return fields, nil
}

// String returns the fields as the per key spells them, such as flow or src,dport.
func (f Fields) String() string {
	if f == PerFlow {
		return "flow"
	}
	return strings.Join(f.names(), ",")
}

func (f Fields) names() []string {
	var names []string
	for i, name := range fieldNames {
		if f&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return names
}

func (f Fields) isSingle() bool { return bits.OnesCount8(uint8(f)) == 1 && f != PerAll }

func (f Fields) hasAddress() bool { return f&(PerSrc|PerDst) != 0 }

func (f Fields) check() error {
	switch {
	case f == 0:
		return input.Errorf("a rate needs per: src gives each sender its own allowance, flow each connection, and all shares one")
	case f&PerAll != 0 && f != PerAll:
		return input.Errorf("per all stands alone: leave out either all or the other fields")
	case ^f&(PerInterface|PerSrc|PerDst) == 0:
		return input.Errorf("per interface goes with src or with dst, but not with both or with flow: leave one out")
	}
	return nil
}
