//go:build linux

package main

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"os/exec"
	"strings"
	"time"

	"github.com/weir/weir/internal/text/figures"
	"github.com/weir/weir/policer"
)

func measureBans(b *bench) error {
	if err := measureUnbannedPackets(b); err != nil {
		return err
	}
	return measureBanCommands(b)
}

// scatteredAddress returns another address for each n, far from those that the benchmark sends from.
func scatteredAddress(n int) netip.Addr {
	const upperHalf, odd = 1 << 31, 0x9e3779b1
	return netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, upperHalf|uint32(n)*odd)))
}

// bannedAtXDP is the plain policy behind bans, half of addresses and half of /24s.
func bannedAtXDP(name string, count int) entry {
	return entry{name, func(r *race) (c contender, err error) {
		pair, err := r.newLink()
		if err != nil {
			return c, err
		}
		attachment, err := r.attachWeir(pair, atXDP, inYAML(perSource))
		if err != nil {
			return c, err
		}
		bans := make([]policer.Ban, count)
		for i := range bans {
			bans[i].Prefix = netip.PrefixFrom(scatteredAddress(i), 32-8*(i%2)).Masked()
		}
		if err := attachment.Ban(bans...); err != nil {
			return c, err
		}
		c.passes, c.passed = r.passes, func() (uint64, error) {
			stats, err := attachment.Stats()
			if err == nil && stats.Banned.Packets > 0 {
				err = fmt.Errorf("bans hit %d packets", stats.Banned.Packets)
			}
			return stats.Passed.Packets, err
		}
		c.send, err = r.wrapAttached(pair)
		return c, err
	}}
}

func measureUnbannedPackets(b *bench) error {
	count := size(b, 100_000, 1000)
	name, turns := figures.Counted(uint64(count), "ban"), b.xdpSchedule()
	turns.rounds = min(turns.rounds, 15)
	table := figures.NewTable(1, "packets", plainPolicy, name, "times plain")
	for _, w := range b.policyWorkloads() {
		// Neighbouring sources would share a few words of the bans' bitmap, which would flatter it.
		w.sourceMask <<= 14
		costs, err := compete(w, turns, weirAtXDP(plainPolicy, perSource), bannedAtXDP(name, count))
		if err != nil {
			return err
		}
		ratio := costs[name].times(costs[plainPolicy])
		table.Add(w.String(), fixed(costs[plainPolicy].median(), 0), fixed(costs[name].median(), 0), fixed(ratio, 2))
		b.atMost(fmt.Sprintf("%s, %s: cost against plain", name, w.name), ratio, 1.3)
	}
	b.show("Bans of addresses and /24s at XDP: ns for a packet that none hits", table)
	return nil
}

// A banTool is a way to keep a list of addresses in the kernel, as command lines.
type banTool struct {
	name, prepare string
	// load reads head, and then a line for each address, and then tail.
	load, head, line, tail string
	// These take one address. check prints listed if that is on the list.
	add, check, listed string
}

func banTools(weirPath string) []banTool {
	return []banTool{
		{
			name: "weir ban", prepare: weirPath + " attach eth0 --per src --rate 10mbit",
			load: weirPath + " ban eth0 -", line: "%v\n",
			add: weirPath + " ban eth0 %v", check: weirPath + " unban eth0 --dst %v", listed: "still covers %v dst",
		},
		{
			name: "nft add element", prepare: "nft add table ip bench { set bans { type ipv4_addr ; } ; }",
			load: "nft -f -", head: "add element ip bench bans {\n", line: "%v,\n", tail: "}\n",
			add: "nft add element ip bench bans { %v }", check: "nft get element ip bench bans { %v }", listed: "%v",
		},
		{
			name: "ipset", prepare: "ipset create bans hash:ip maxelem 1000000 hashsize 524288",
			load: "ipset restore", line: "add bans %v\n",
			add: "ipset add bans %v", check: "ipset test bans %v", listed: "%v is in set",
		},
	}
}

func measureBanCommands(b *bench) error {
	r := &race{}
	defer r.close()
	host, err := r.newCommandHost()
	if err != nil {
		return err
	}
	const singles = 11
	listed := size(b, policer.MaxBans, 2000) - singles
	table := figures.NewTable(1, "tool", "a list, addresses a second", "one more, ms")
	for i, tool := range banTools(host.dir + "/weir") {
		perSecond, single, err := tool.measure(host, listed, singles)
		switch {
		case err != nil && i == 0:
			return err
		case err != nil:
			// A kernel may be built without a peer's module.
			b.say("%s was not measured: %v", tool.name, err)
			continue
		case i == 0:
			b.atLeast("ban -: bans a second", perSecond, 200_000)
			b.atMost("one ban beside "+figures.Count(uint64(listed))+": ms from start to exit", single, 30)
		}
		table.Add(tool.name, figures.Count(uint64(perSecond)), fixed(single, 1))
	}
	b.show("Banning "+figures.Count(uint64(listed))+" addresses, and then one at a time", table)
	return nil
}

func (t banTool) measure(host *commandHost, listed, singles int) (perSecond, singleMillis float64, err error) {
	run := func(line, input, wanted string) (time.Duration, error) {
		words := strings.Fields(line)
		var out strings.Builder
		cmd := exec.Command(words[0], words[1:]...)
		cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &out, &out
		started := time.Now()
		if err := host.Host.Run(cmd); err != nil || !strings.Contains(out.String(), wanted) {
			return 0, fmt.Errorf("%s ended with %v, and printed %.200q", line, cmd.ProcessState, out.String())
		}
		return time.Since(started), nil
	}
	if _, err := run(t.prepare, "", ""); err != nil {
		return 0, 0, err
	}
	var list strings.Builder
	for n := range listed {
		fmt.Fprintf(&list, t.line, scatteredAddress(n))
	}
	loading, err := run(t.load, t.head+list.String()+t.tail, "")
	if err != nil {
		return 0, 0, err
	}
	var costs samples
	for n := range singles {
		elapsed, err := run(fmt.Sprintf(t.add, scatteredAddress(listed+n)), "", "")
		if err != nil {
			return 0, 0, err
		}
		costs = append(costs, elapsed.Seconds()*1000)
	}
	for _, address := range []netip.Addr{scatteredAddress(listed - 1), scatteredAddress(listed)} {
		if _, err := run(fmt.Sprintf(t.check, address), "", fmt.Sprintf(t.listed, address)); err != nil {
			return 0, 0, err
		}
	}
	return float64(listed) / loading.Seconds(), costs.median(), nil
}
