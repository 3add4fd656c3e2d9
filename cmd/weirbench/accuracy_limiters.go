//go:build linux

package main

import (
	"fmt"

	"github.com/weir/weir/internal/dev/testnet"
	"github.com/weir/weir/loader"
	"github.com/weir/weir/policer"
)

var accuracyPrograms = []string{"nft", "tc"}

// A limiter holds a link's traffic to a rate, from the host's end.
type limiter struct {
	name      string
	direction loader.Direction
	install   func(pair *testnet.Pair, rateMbit int) error
}

var (
	weirIngress = weirLimiter(loader.Ingress)
	weirEgress  = weirLimiter(loader.Egress)

	nftLimit = limiter{nftables, loader.Ingress, func(pair *testnet.Pair, rateMbit int) error {
		_, err := runOnHost(pair, fmt.Sprintf(`nft add table netdev t;
			add chain netdev t c { type filter hook ingress device %s priority 0; };
			add rule netdev t c limit rate over %.0f bytes/second drop`, testnet.Device, bytesPerSecond(rateMbit)))
		return err
	}}

	// Without its mtu, tc police would drop what is larger than 2 kB.
	tcPolice = limiter{"tc police", loader.Ingress, func(pair *testnet.Pair, rateMbit int) error {
		if _, err := runOnHost(pair, "tc qdisc add dev "+testnet.Device+" clsact"); err != nil {
			return err
		}
		_, err := runOnHost(pair, fmt.Sprintf("tc filter add dev %s ingress matchall action police rate %dmbit burst %.0f mtu %d drop",
			testnet.Device, rateMbit, defaultBurstBytes(rateMbit), aggregateBytes))
		return err
	}}
)

func weirLimiter(direction loader.Direction) limiter {
	return limiter{"weir " + direction.String(), direction, func(pair *testnet.Pair, rateMbit int) error {
		return attachAtTC(pair, fmt.Sprintf("{name: sources, per: src, rate: %dmbit}", rateMbit), direction)
	}}
}

// attachAtTC leaves the rules, which are the items of a YAML list, running on the host's end.
func attachAtTC(pair *testnet.Pair, rules string, direction loader.Direction) error {
	policy, err := policer.Parse([]byte(policyText(rules)))
	if err != nil {
		return err
	}
	return pair.Host.Do(func() error {
		attachment, err := loader.Attach(testnet.Device, policy, loader.Options{Hook: loader.TC, Direction: direction})
		if err != nil {
			return err
		}
		return attachment.Close()
	})
}

func bytesPerSecond(rateMbit int) float64 { return float64(rateMbit) * 1e6 / 8 }

// defaultBurstBytes is what the manual promises, and is not asked of the code under test.
func defaultBurstBytes(rateMbit int) float64 { return max(bytesPerSecond(rateMbit)/4, 65536) }
