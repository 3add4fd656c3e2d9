package policer

import (
	"math"
	"net/netip"
	"strings"
	"time"

	"github.com/weir/weir/internal/policykeys"
)

func init() {
	for _, k := range keys {
		policykeys.All = append(policykeys.All, policykeys.Key{Name: k.name, Value: k.value, Help: k.help, ForRule: k.ofRule()})
	}
}

// A key is a setting of a rule or an override.
type key struct {
	name, value, help string
	// inMatch keys stand under "match" in a file.
	inMatch  bool
	rule     *binding[Rule]
	override *binding[Override]
	// needs says what a rule must be for the key to make sense. Nil is any rule.
	needs *need
}

const (
	keyRate          = "rate"
	keyOverrides     = "overrides"
	keyOverridesFile = "overrides-file"
	addressList      = "PREFIX..."
)

func (k *key) isList() bool { return strings.HasSuffix(k.value, "...") }

// keys is the one table behind the file, the flags, the CSV header and the stored form.
var keys = []*key{
	{
		name: "src", value: addressList, help: "match source addresses or prefixes, or @FILE with one a line", inMatch: true,
		rule: many(func(r *Rule) *[]netip.Prefix { return &r.Match.Src }, parsePrefix, formatPrefix),
	}, {
		name: "dst", value: addressList, help: "match destination addresses or prefixes, or @FILE", inMatch: true,
		rule: many(func(r *Rule) *[]netip.Prefix { return &r.Match.Dst }, parsePrefix, formatPrefix),
	}, {
		name: "proto", value: "PROTO...", help: "match protocols: tcp, udp, icmp, icmpv6, sctp, ... or numbers", inMatch: true,
		rule: many(func(r *Rule) *[]uint8 { return &r.Match.Proto }, parseProto, formatProto),
	}, {
		name: "sport", value: "PORT...", help: "match source ports or ranges, such as 53,1000-2000", inMatch: true,
		rule: ranges(func(r *Rule) *[]Range { return &r.Match.SrcPort }, math.MaxUint16),
	}, {
		name: "dport", value: "PORT...", help: "match destination ports or ranges", inMatch: true,
		rule: ranges(func(r *Rule) *[]Range { return &r.Match.DstPort }, math.MaxUint16),
	}, {
		name: "vlan", value: "ID...", help: "match outermost VLAN ids or ranges; untagged is 0", inMatch: true,
		rule: ranges(func(r *Rule) *[]Range { return &r.Match.VLAN }, maxVLAN),
	}, {
		name: "has-dscp", value: "DSCP...", help: "match DSCP code points, such as ef,af41,8", inMatch: true,
		rule: many(func(r *Rule) *[]uint8 { return &r.Match.DSCP }, parseDSCP, formatDSCP),
	}, {
		name: "syn", help: "match TCP SYN without ACK", inMatch: true,
		rule: question(func(r *Rule) **bool { return &r.Match.SYN }),
	}, {
		name: "fragment", help: "match IP fragments, the first included", inMatch: true,
		rule: question(func(r *Rule) **bool { return &r.Match.Fragment }),
	}, {
		name: "exempt", help: "do not limit these packets",
		rule:     boolean(func(r *Rule) *bool { return &r.Exempt }),
		override: boolean(func(o *Override) *bool { return &o.Exempt }),
	}, {
		name: "block", help: "drop all of these packets",
		rule:     boolean(func(r *Rule) *bool { return &r.Block }),
		override: boolean(func(o *Override) *bool { return &o.Block }),
	}, {
		name: "per", value: "FIELD...", help: "who gets an allowance: flow, all, or any of src,dst,proto,sport,dport,vlan", needs: needsRate,
		rule: perBinding(),
	}, {
		name: "prefix4", value: "BITS", help: "bits of an IPv4 address that name a flow (default 32)", needs: needsAddress,
		rule: number(func(r *Rule) *int { return &r.Prefix4 }, 1, 32),
	}, {
		name: "prefix6", value: "BITS", help: "bits of an IPv6 address that name a flow (default 128)", needs: needsAddress,
		rule: number(func(r *Rule) *int { return &r.Prefix6 }, 1, 128),
	}, {
		name: keyRate, value: "RATE", help: "each flow's rate, such as 10mbit, 1GiB/h, 100pps or 10/min", needs: needsRate,
		rule:     one(func(r *Rule) *Rate { return &r.Rate }, parseRate, Rate.String),
		override: one(func(o *Override) *Rate { return &o.Rate }, parseRate, Rate.String),
	}, {
		name: "algorithm", value: "NAME", help: "token-bucket (default), leaky-bucket, fixed-window or sliding-window", needs: needsRate,
		rule: one(func(r *Rule) *Algorithm { return &r.Algorithm }, parseAlgorithm, Algorithm.String),
	}, {
		name: "burst", value: "BURST", help: "a bucket's size: a count (20), a size (64kB) or a time (default 250ms)", needs: needsBucket,
		rule:     one(func(r *Rule) *Burst { return &r.Burst }, parseBurst, Burst.String),
		override: one(func(o *Override) *Burst { return &o.Burst }, parseBurst, Burst.String),
	}, {
		name: "start", value: "STATE", help: "a new flow's token bucket: full (default) or empty", needs: needsTokenBucket,
		rule: either(func(r *Rule) *bool { return &r.StartEmpty }, "full", "empty"),
	}, {
		name: "window", value: "TIME", help: "a window's length (default the rate's own period)", needs: needsWindow,
		rule: one(func(r *Rule) *time.Duration { return &r.Window }, parseDuration, formatDuration),
	}, {
		name: "slots", value: "N", help: "divide a sliding window into 2 to 16 slots (default weighted)", needs: needsSlidingWindow,
		rule: number(func(r *Rule) *int { return &r.Slots }, minSlots, maxSlots),
	}, {
		name: "overhead", value: "BYTES", help: "bytes charged on top of each packet under a byte rate", needs: needsByteRate,
		rule: number(func(r *Rule) *int { return &r.OverheadBytes }, 0, maxOverheadBytes),
	}, {
		name: "action", value: "ACTION", help: "for excess: drop (default), dscp=DSCP, ecn, mark=VALUE[/MASK], delay, count", needs: needsRate,
		rule: one(func(r *Rule) *Action { return &r.Action }, parseAction, Action.String),
	}, {
		name: "max-delay", value: "TIME", help: "the longest wait that a token bucket gives (default 100ms)", needs: needsTokenDelay,
		rule: one(func(r *Rule) *time.Duration { return &r.MaxDelay }, parseDuration, formatDuration),
	}, {
		name: "max-flows", value: "N", help: "flows that the rule's table holds (default 65536)", needs: needsFlows,
		rule: number(func(r *Rule) *int { return &r.MaxFlows }, 1, maxMaxFlows),
	}, {
		// It has no field of its own: the rows become Overrides.
		name: keyOverridesFile, value: "FILE", help: "a CSV file of overrides", needs: needsFlows,
	}, {
		name: "group", value: "NAME", help: "share one allowance among all flows of this group",
		override: one(func(o *Override) *string { return &o.Group }, parseName, func(name string) string { return name }),
	}, {
		name: "until", value: "DATE", help: "end the override at this time, such as 2030-01-31T18:00:00Z",
		override: one(func(o *Override) *time.Time { return &o.Until }, parseUntil, formatUntil),
	},
}

func (k *key) ofRule() bool     { return k.rule != nil || k.name == keyOverridesFile }
func (k *key) ofOverride() bool { return k.override != nil }
func (k *key) ofMatch() bool    { return k.inMatch }

// findKey returns the key of that name, in any letter case, among those that belong.
// Its error also offers the other words that the caller knows.
func findKey(name string, belongs func(*key) bool, others ...string) (*key, error) {
	for _, k := range keys {
		if strings.EqualFold(k.name, name) && belongs(k) {
			return k, nil
		}
	}
	known := append([]string(nil), others...)
	for _, k := range keys {
		if belongs(k) {
			known = append(known, k.name)
		}
	}
	for _, k := range keys {
		if strings.EqualFold(k.name, name) {
			return nil, invalidf("key %q belongs %s; the keys here are %s", k.name, k.home(), strings.Join(known, ", "))
		}
	}
	return nil, unknown("key", name, known)
}

func (k *key) home() string {
	switch {
	case k.inMatch:
		return "under a rule's match"
	case k.ofRule():
		return "to a rule"
	}
	return "to an override"
}
