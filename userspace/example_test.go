package userspace_test

import (
	"fmt"
	"log"
	"time"

	"github.com/weir/weir/policer"
	"github.com/weir/weir/userspace"
)

// query is the start of a UDP packet from 192.0.2.7 to port 53 of 198.51.100.1.
var query = []byte{
	0x45, 0, 0, 60, 0, 0, 0, 0, 64, 17, 0x8e, 0x75, 192, 0, 2, 7, 198, 51, 100, 1,
	0x9c, 0x40, 0, 53, 0, 40, 0, 0,
}

func ExampleEngine() {
	policy, err := policer.Parse([]byte(`rules:
  - {name: dns, match: {proto: udp, dport: 53}, per: src, rate: 10pps, burst: 3, algorithm: leaky-bucket, action: delay}`))
	if err != nil {
		log.Fatal(err)
	}
	engine, err := userspace.New(policy)
	if err != nil {
		log.Fatal(err)
	}
	packet := policer.Packet{Time: time.Now(), Link: policer.LinkIP, Data: query, Length: 60}
	for range 4 {
		decision, err := engine.Judge(packet)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(decision.Verdict, decision.Delay)
	}
	// Output:
	// pass 0s
	// delay 100ms
	// delay 200ms
	// drop 0s
}

// Block one sender under a running policy.
func ExampleEngine_Update() {
	policy, err := policer.Parse([]byte("rules: [{name: clients, per: src, rate: 10mbit}]"))
	if err != nil {
		log.Fatal(err)
	}
	engine, err := userspace.New(policy)
	if err != nil {
		log.Fatal(err)
	}
	packet := policer.Packet{Time: time.Now(), Link: policer.LinkIP, Data: query, Length: 60}
	before, _ := engine.Judge(packet)

	err = engine.Update(func(p *policer.Policy) error {
		clients := &p.Rules[0]
		flow, err := clients.ParseFlow("192.0.2.7")
		clients.Overrides = append(clients.Overrides, policer.Override{Flows: []policer.Flow{flow}, Block: true})
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	after, _ := engine.Judge(packet)
	fmt.Println(before.Verdict, after.Verdict)
	// Output: pass drop
}
