package conformance

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/weir/weir/policer"
)

func TestMappedAddressesBuiltInGoMeanIPv4(t *testing.T) {
	mapped := func(address string) netip.Prefix { return netip.MustParsePrefix("::ffff:" + address + "/128") }
	p := rules(t, "block: true", "per: src, rate: 1/day, burst: 1")
	p.Rules[0].Match.Src = []netip.Prefix{mapped("192.0.2.1"), netip.MustParsePrefix("::ffff:0:0/96")}
	p.Rules[1].Overrides = []policer.Override{{Flows: []policer.Flow{{Fields: policer.PerSrc, Src: mapped("192.0.2.2")}}, Block: true}}
	onEveryEngine(t, p, func(t *testing.T, s *subject) {
		s.withoutOracle()
		s.want("drop", frame{src: "192.0.2.1"})
		s.want("drop", frame{src: "192.0.2.2"})
		s.want("drop", frame{src: "::ffff:192.0.2.3"})
		s.want("pass", frame{src: "::1"})
		s.want("pass drop", frame{src: "192.0.2.3"})
		must(t, s.engine.Reset("b", policer.Flow{Fields: policer.PerSrc, Src: mapped("192.0.2.3")}))
		s.want("pass drop", frame{src: "192.0.2.3"})
		must(t, s.engine.Update(func(p *policer.Policy) error {
			i := slices.IndexFunc(p.Rules, func(r policer.Rule) bool { return r.Name == "b" })
			p.Rules[i].Overrides[0].Flows[0].Src = mapped("192.0.2.4")
			return nil
		}))
		s.want("drop", frame{src: "192.0.2.4"})
		s.want("pass", frame{src: "192.0.2.2"})
	})
}
