package policer_test

import (
	"errors"
	"fmt"
	"log"

	"github.com/weir/weir/policer"
)

func ExampleParse() {
	p, err := policer.Parse([]byte(`
rules:
  - name: dns
    match: {proto: udp, dport: 53}
    per: src
    rate: 100pps
    overrides:
      - {flow: 192.0.2.0/24, rate: 1000pps}
`))
	if err != nil {
		log.Fatal(err)
	}
	dns := p.Rules[0].WithDefaults()
	fmt.Println(dns.Rate, "burst", dns.Burst)
	fmt.Println(dns.Overrides[0].Flows[0], dns.Overrides[0].Rate, "burst", dns.Overrides[0].Burst)
	// Output:
	// 100pps burst 25
	// src=192.0.2.0/24 1000pps burst 250
}

func ExampleParseRate() {
	rate, _ := policer.ParseRate("1.25MB/s")
	fmt.Println(rate)

	_, err := policer.ParseRate("10mbps")
	fmt.Println(errors.Is(err, policer.ErrInvalid), err)
	// Output:
	// 10mbit
	// true rate "10mbps" is bytes to tc and bits to most others: write 10mbit for bits or 10MB/s for bytes
}

func ExamplePolicy_MarshalText() {
	rate, err := policer.ParseRate("10/min")
	if err != nil {
		log.Fatal(err)
	}
	p := &policer.Policy{Rules: []policer.Rule{{
		Name:  "ssh",
		Match: policer.Match{DstPort: []policer.Range{{First: 22, Last: 22}}, SYN: new(true)},
		Per:   policer.PerSrc,
		Limit: policer.Limit{Rate: rate, Algorithm: policer.SlidingWindow},
	}}}
	text, err := p.MarshalText()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(string(text))
	// Output:
	// unparsed: drop
	// fragments: together
	// rules:
	//   - name: ssh
	//     match:
	//       dport: 22
	//       syn: true
	//     per: src
	//     prefix6: 64
	//     rate: 10/min
	//     algorithm: sliding-window
}

func ExampleRule_Change() {
	rule := policer.Rule{Name: "api"}
	if err := rule.Change(map[string]string{"per": "src", "rate": "100pps", "burst": "20"}); err != nil {
		log.Fatal(err)
	}
	// A window has no burst, so the burst goes. The rest stays.
	if err := rule.Change(map[string]string{"algorithm": "fixed-window"}); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("rate %q, burst %q, per %q\n", rule.Get("rate"), rule.Get("burst"), rule.Get("per"))
	// Output: rate "100pps", burst "", per "src"
}

func ExampleRule_ParseFlow() {
	rule := policer.Rule{Per: policer.PerSrc}
	flow, err := rule.ParseFlow("2001:db8:0:1::7")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(flow)
	// Output: src=2001:db8:0:1::/64
}
