package policer

import (
	"bytes"
	"net/netip"
	"testing"

	"github.com/weir/weir/internal/dev/expect"
)

func TestMappedFlowsAreIPv4(t *testing.T) {
	for _, c := range []struct{ keys, name, want string }{
		{"per: src, prefix6: 64", "::ffff:192.0.2.1", "src=192.0.2.1"},
		{"per: src, prefix4: 24", "::ffff:192.0.2.1", "src=192.0.2.0/24"},
		{"per: src", "::ffff:0:0/96", "src=::ffff:0.0.0.0/96"},
		{"per: [src, dst]", "src=::ffff:192.0.2.1,dst=10.0.0.1", "src=192.0.2.1,dst=10.0.0.1"},
		{"per: [src, dst]", "src=::ffff:192.0.2.1,dst=2001:db8::1", "src=::ffff:192.0.2.1,dst=2001:db8::1"},
	} {
		p := mustParse(t, oneRule(c.keys+", rate: 1pps, overrides: [{flow: '"+c.name+"', block: true}]"))
		f, err := p.Rules[0].ParseFlow(c.name)
		expect.Equal(t, err, nil)
		expect.Equal(t, f.String(), c.want)
		expect.Equal(t, p.Rules[0].Overrides[0].Flows, []Flow{f})
		wantRoundTrips(t, p)
	}
}

func mappedBlock(address string) Override {
	return Override{Flows: []Flow{{Fields: PerSrc, Src: netip.MustParsePrefix("::ffff:" + address + "/128")}}, Block: true}
}

func TestMappedAddressesBuiltInGoAreIPv4(t *testing.T) {
	want := mustRule(t, "match: {dst: 10.0.0.0/8}, per: src, prefix6: 64, rate: 1pps, overrides: [{flow: 192.0.2.1, block: true}]")
	r := want
	r.Match.Dst, r.Overrides = []netip.Prefix{netip.MustParsePrefix("::ffff:10.0.0.0/104")}, []Override{mappedBlock("192.0.2.1")}
	p := &Policy{Rules: []Rule{r}}
	before := p.Clone()
	expect.Equal(t, p.Validate(), nil)
	expect.Equal(t, p.Unmapped().Rules[0], want)
	expect.Equal(t, p, before)

	p.Rules[0].Overrides = append(p.Rules[0].Overrides, want.Overrides...)
	expect.Invalid(t, p.Validate(), "src=192.0.2.1 is overridden twice")
}

// The first release stored mapped addresses as they were written, even beside their plain spelling.
func TestStoredMappedAddressesOpenAsIPv4(t *testing.T) {
	const head = "per: src, prefix4: 24, rate: 1pps, "
	r := mustRule(t, head+"overrides: [{flow: 192.0.2.1, rate: 5pps}]")
	r.Match.Dst = []netip.Prefix{netip.MustParsePrefix("::ffff:10.0.0.1/128")}
	r.Overrides = append([]Override{mappedBlock("192.0.2.1"), mappedBlock("198.51.100.1"), mappedBlock("198.51.100.2")}, r.Overrides...)
	stored := encoder(storedMagic + "\x02\x00\x01")
	stored.rule(&r)
	expect.Equal(t, bytes.Contains(stored, []byte("::ffff:10.0.0.1")), true)
	p := new(Policy)
	expect.Equal(t, p.UnmarshalBinary(stored), nil)
	want := mustRule(t, head+"prefix6: 128, match: {dst: 10.0.0.1}, overrides: [{flow: 198.51.100.0, block: true}, {flow: 192.0.2.1, rate: 5pps}]")
	expect.Equal(t, p.Rules, []Rule{want})
}

func TestRangesInAPolicy(t *testing.T) {
	expect.Equal(t, mustRule(t, "block: true, match: {dst: 192.0.2.0 - 192.0.2.128}").Get("dst"), "192.0.2.0/25,192.0.2.128")
}
