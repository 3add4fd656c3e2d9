//go:build linux

package datapath

import (
	"reflect"
	"testing"

	"github.com/cilium/ebpf"

	"github.com/weir/weir/internal/dev/testnet"
)

// eachMapID visits every map id in a value, so that it finds those of fields that are added later.
func eachMapID(v reflect.Value, path string, visit func(path string, id ebpf.MapID)) {
	switch {
	case v.Type() == reflect.TypeFor[ebpf.MapID]() && v.Uint() != 0:
		visit(path, ebpf.MapID(v.Uint()))
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			eachMapID(v.Field(i), path+"."+v.Type().Field(i).Name, visit)
		}
	case v.Kind() == reflect.Slice || v.Kind() == reflect.Array:
		for i := range v.Len() {
			eachMapID(v.Index(i), path, visit)
		}
	}
}

// closeAndCheckMaps closes d, and checks that its program alone keeps alive all that its index leads to.
func closeAndCheckMaps(t *testing.T, d *Datapath) {
	t.Helper()
	program, err := d.program.Clone()
	if err != nil {
		t.Fatal(err)
	}
	defer program.Close()
	if err := d.Close(); err != nil {
		t.Fatal(err)
	}
	eachMapID(reflect.ValueOf(d.index), "index", func(path string, id ebpf.MapID) {
		m, err := ebpf.NewMapFromID(id)
		if err != nil {
			t.Errorf("%d rules: %s: %v", len(d.compiled.Rules), path, err)
		}
		_ = m.Close()
	})
}

func TestAProgramKeepsTheMapsThatItsCodeDoesNotName(t *testing.T) {
	testnet.RequireRoot(t)
	for _, rules := range [][]string{
		{"per: src, rate: 200pps, new-flows: 1000/s, overrides: [{flow: 10.0.0.1, rate: 5pps}]"},
		{"per: interface, rate: 200pps, overrides: [{flow: a, block: true}]"},
		{"block: true", "per: src, total: 10mbit, overrides: [{flow: 10.0.0.0/8, exempt: true}]"},
	} {
		d, err := Load(policyOf(t, rules...), Target{}, nil)
		if err != nil {
			t.Fatal(err)
		}
		closeAndCheckMaps(t, d)
	}
}
