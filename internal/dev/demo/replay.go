package main

import (
	"fmt"
	"io"
	"net/netip"
	"os"

	"github.com/weir/weir/policer"
	"github.com/weir/weir/userspace"
	"github.com/weir/weir/userspace/replay"
)

const capturePath, policyPath = "testdata/demo.pcap", "testdata/demo.yaml"

func replayed(w io.Writer) error {
	policy, err := policer.ParseFile(policyPath)
	if err != nil {
		return fmt.Errorf("%w; run `make demo` in the project's top folder", err)
	}
	engine, err := userspace.New(policy)
	if err != nil {
		return err
	}
	capture, err := os.Open(capturePath)
	if err != nil {
		return err
	}
	defer capture.Close()

	tallies := map[netip.Addr]tally{}
	err = replay.Run(capture, engine, func(p policer.Packet, d policer.Decision) error {
		source := p.Flow().Src.Addr()
		t := tallies[source]
		if t.offered++; d.Forwarded() {
			t.got++
		}
		tallies[source] = t
		return nil
	})
	if err != nil {
		return err
	}
	fmt.Fprint(w, policyText(policy))
	printTallies(w, tallies[heavy], tallies[light])
	fmt.Fprintf(w, "For more: go run ./cmd/weir replay %s -f %s\n", capturePath, policyPath)
	return nil
}
