package replay_test

import (
	"fmt"
	"log"
	"os"

	"github.com/weir/weir/policer"
	"github.com/weir/weir/userspace"
	"github.com/weir/weir/userspace/replay"
)

// Count the verdicts of each sender in a capture.
func ExampleRun() {
	policy, err := policer.Parse([]byte("rules: [{name: clients, per: src, rate: 100pps, burst: 20}]"))
	if err != nil {
		log.Fatal(err)
	}
	engine, err := userspace.New(policy)
	if err != nil {
		log.Fatal(err)
	}
	capture, err := os.Open("../../testdata/demo.pcap")
	if err != nil {
		log.Fatal(err)
	}

	counts := map[string]int{}
	err = replay.Run(capture, engine, func(p policer.Packet, d policer.Decision) error {
		counts[fmt.Sprint(p.Flow().Src.Addr(), " ", d.Verdict)]++
		return nil
	})
	_ = capture.Close()
	fmt.Println(counts, err)
	// Output: map[192.0.2.66 drop:781 192.0.2.66 pass:419 192.0.2.7 pass:120] <nil>
}

// jumbo is for a capture from a link whose MTU is 9,000 bytes.
type jumbo struct{ policer.Engine }

func (e jumbo) Judge(p policer.Packet) (policer.Decision, error) {
	p.MTU = 9000
	return e.Engine.Judge(p)
}

// Wrap the engine to change packets on their way in, here as weir replay --mtu does.
func ExampleRun_mtu() {
	policy, err := policer.Parse([]byte("rules: [{name: tcp, match: {src: 192.0.2.13}, per: flow, rate: 1gbit}]"))
	if err != nil {
		log.Fatal(err)
	}
	engine, err := userspace.New(policy)
	if err != nil {
		log.Fatal(err)
	}
	capture, err := os.Open("../../testdata/awkward.pcapng")
	if err != nil {
		log.Fatal(err)
	}
	if err := replay.Run(capture, jumbo{engine}, nil); err != nil {
		log.Fatal(err)
	}
	_ = capture.Close()

	stats, err := engine.Stats()
	fmt.Printf("%+v %v\n", stats.Rules[0].Matched, err)
	// Output: {Packets:64 Bytes:516480} <nil>
}
