package main

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/weir/weir/policer"
)

type fixedBans []policer.Ban

func (l fixedBans) Bans() ([]policer.Ban, error) { return l, nil }

func (l fixedBans) BansCovering(address netip.Addr) ([]policer.Ban, error) {
	return slices.DeleteFunc(slices.Clone(l), func(b policer.Ban) bool { return !b.Prefix.Contains(address) }), nil
}

func TestBansThatShutEveryoneOutNeedForce(t *testing.T) {
	read := func(lines string) []policer.Ban {
		bans, err := policer.Parser{}.ReadBans(strings.NewReader(strings.ReplaceAll(lines, ", ", "\n")), "list")
		if err != nil {
			t.Fatal(err)
		}
		return bans
	}
	const timed = " until 2100-01-01T00:00:00Z"
	for _, c := range []struct {
		running, added string
		refused        bool
	}{
		{"", "0.0.0.0/1, 128.0.0.0/1", true},
		{"", "0.0.0.1-255.255.255.254", true},
		{"", "0.0.0.0-9.255.255.255, 11.0.0.0-223.255.255.255", true},
		{"", "::ffff:0.0.0.0/97, ::ffff:128.0.0.0/97", true},
		{"", "2000::/4 dst, 3000::/4 dst", true},
		{"0.0.0.0/1" + timed, "128.0.0.0/1", true},
		{"0.0.0.0/0" + timed + ", 0.0.0.0/1", "128.0.0.0/1", true},
		{"0.0.0.0/0", "0.0.0.0/0", true},
		{"0.0.0.0/0" + timed, "0.0.0.0/1", false},
		{"0.0.0.0/0", "192.0.2.1", false},
		{"0.0.0.0/1 dst", "128.0.0.0/1", false},
		{"", "0.0.0.0-203.0.113.8, 203.0.113.10-255.255.255.255", false},
		{"", "::ffff:0:0/96, ::/8, 128.0.0.0/1", false},
	} {
		if err := checkLockout(fixedBans(read(c.running)), read(c.added)); (err != nil) != c.refused {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
