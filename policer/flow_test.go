package policer

import (
	"encoding/json"
	"net/netip"
	"testing"

	"github.com/weir/weir/internal/dev/expect"
)

func TestFlowNames(t *testing.T) {
	for _, c := range []struct {
		per        Fields
		name, want string
	}{
		{PerSrc, " 192.0.2.7 ", "src=192.0.2.7"},
		{PerSrc, "SRC = 192.0.2.7/24", "src=192.0.2.0/24"},
		{PerDst, "2001:DB8::1", "dst=2001:db8::1"},
		{PerDst, "::ffff:192.0.2.7", "dst=::ffff:192.0.2.7"},
		{PerProto, "17", "proto=udp"},
		{PerVLAN, "0", "vlan=0"},
		{PerSrc | PerDstPort, "dport=053, src=192.0.2.7", "src=192.0.2.7,dport=53"},
		{PerFlow, "src=::1,dst=::2,proto=253,sport=0,dport=65535", "src=::1,dst=::2,proto=253,sport=0,dport=65535"},
		{PerSrc, "group=Smith, J=1", "group=Smith, J=1"},
		{PerAll, "all", "all"},
	} {
		f, err := parseFlowName(c.name, c.per)
		if err != nil || f.String() != c.want {
			t.Errorf("%q is %q, %v; want %q", c.name, f, err, c.want)
		}
		text, err := json.Marshal(f)
		expect.Equal(t, err, nil)
		var read Flow
		expect.Equal(t, json.Unmarshal(text, &read), nil)
		expect.Equal(t, read, f)
	}
	got, _ := parseFlowName("src=192.0.2.7,dst=10.0.0.0/8,proto=tcp,sport=1,dport=2,vlan=3", PerFlow|PerVLAN)
	expect.Equal(t, got, Flow{
		Src: netip.MustParsePrefix("192.0.2.7/32"), Dst: netip.MustParsePrefix("10.0.0.0/8"),
		Proto: 6, SrcPort: 1, DstPort: 2, VLAN: 3, Fields: PerFlow | PerVLAN,
	})
}

func TestFlowNameRefusals(t *testing.T) {
	for _, c := range []struct {
		per        Fields
		name, want string
	}{
		{PerSrc, " ", "is empty"},
		{PerSrc, "192.0.2.256", "not an address"},
		{PerSrc, "fe80::1%eth0", "not an address"},
		{PerSrc, "dst=192.0.2.7", "like src=192.0.2.7"},
		{PerSrc, "source=192.0.2.7", "give one of src"},
		{PerSrc, "src=192.0.2.7,src=192.0.2.8", "twice"},
		{PerSrc, "group=", "is empty"},
		{PerSrc | PerDstPort, "192.0.2.7", "like src=192.0.2.7,dport=53"},
		{PerSrc | PerDstPort, "src=192.0.2.7", "like src=192.0.2.7,dport=53"},
		{PerSrc | PerDstPort, "src=192.0.2.7,53", "does not name its field"},
		{PerSrc | PerDst, "src=192.0.2.7,dst=::1", "mixes IPv4 and IPv6"},
		{PerDstPort, "65536", "0 to 65535"},
		{PerVLAN, "4096", "0 to 4095"},
		{PerAll, "192.0.2.7", "like all"},
		{0, "192.0.2.7", "does not name its fields"},
	} {
		_, err := parseFlowName(c.name, c.per)
		expect.Invalid(t, err, c.want)
	}
}

func TestRuleCutsFlowsToItsPrefixes(t *testing.T) {
	r := Rule{Per: PerSrc, Prefix4: 24, Prefix6: 64}
	for name, want := range map[string]string{
		"192.0.2.7": "src=192.0.2.0/24", "10.0.0.0/8": "src=10.0.0.0/8", "2001:db8::7": "src=2001:db8::/64",
	} {
		if f, err := r.ParseFlow(name); err != nil || f.String() != want {
			t.Errorf("%s is %s, %v; want %s", name, f, err, want)
		}
	}
	_, err := Rule{Name: "r", Block: true}.ParseFlow("192.0.2.7")
	expect.Invalid(t, err, "no flows")
}
