package crossing

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/weir/weir/internal/core/compile"
	"github.com/weir/weir/internal/dev/oracle"
	"github.com/weir/weir/policer"
)

// A place is a hook and a direction. A run stays at one.
type place struct{ hook, direction string }

var places = []place{{"xdp", "ingress"}, {"tc", "ingress"}, {"tc", "egress"}}

// A model is what should be in force on the host.
type model struct {
	place
	links []*link
	// file is the service's policy file, or nil in a run without a service.
	file *policy
	// together says whether the service keeps its interfaces together.
	together bool
}

// A link is an interface of the host. Those that are together have the same attachment.
type link struct {
	name string
	mtu  int
	// attachment is nil while the link is not policed.
	attachment *attachment
}

type attachment struct {
	policy   *policy
	bans     bans
	together bool
	// policyWaits and bansWait say that a change waits for weir confirm.
	policyWaits, bansWait bool
	// captureKilled says that the place of a killed capture may still be taken.
	captureKilled bool
	oracles       *oracles
}

// bans holds each ban's end, by the ban without it.
type bans map[policer.Ban]time.Time

func (b bans) list() (all []policer.Ban) {
	for ban, until := range b {
		ban.Until = until
		all = append(all, ban)
	}
	slices.SortFunc(all, compareBans)
	return all
}

// with returns the bans and some more. Of two ends the later holds.
func (b bans) with(more ...policer.Ban) bans {
	b = maps.Clone(b)
	for _, ban := range more {
		key := policer.Ban{Prefix: ban.Prefix, Dst: ban.Dst}
		until, known := b[key]
		if !known || ban.Until.IsZero() || !until.IsZero() && ban.Until.After(until) {
			b[key] = ban.Until
		}
	}
	return b
}

func (b bans) without(fewer ...policer.Ban) bans {
	b = maps.Clone(b)
	for _, ban := range fewer {
		delete(b, policer.Ban{Prefix: ban.Prefix, Dst: ban.Dst})
	}
	return b
}

func newAttachment(p *policy, together bool) *attachment {
	return &attachment{policy: p, bans: bans{}, together: together, oracles: newOracles(p.parsed())}
}

func (a *attachment) setPolicy(p *policy) {
	a.policy = p
	a.oracles.change(p.parsed())
}

func (a *attachment) setBans(b bans) {
	before, after := a.bans.list(), b.list()
	a.bans = b
	a.oracles.tell(func(m *oracle.Model) {
		m.Unban(before...)
		m.Ban(after...)
	})
}

// attachments returns each attachment once.
func (m *model) attachments() (all []*attachment) {
	for _, l := range m.links {
		if l.attachment != nil && !slices.Contains(all, l.attachment) {
			all = append(all, l.attachment)
		}
	}
	return all
}

func (m *model) linksOf(a *attachment) []*link {
	return slices.DeleteFunc(slices.Clone(m.links), func(l *link) bool { return l.attachment != a })
}

// team returns the link and those that it is together with.
func (m *model) team(l *link) []*link {
	if l.attachment == nil {
		return []*link{l}
	}
	return m.linksOf(l.attachment)
}

// A refusal is a reason for which a command fails and changes nothing.
type refusal struct {
	// words is a regular expression that the message must match.
	words string
	// status is the exit status, or 0 for either 1 or 2.
	status int
	// optional says that the command may also succeed.
	optional bool
}

// These are all the reasons for which a command may fail.
var (
	invalid        = refusal{words: `.`, status: 2}
	markAtXDP      = refusal{words: `mark needs the TC hook`}
	delayWithoutFQ = refusal{words: `delay works only on egress|\bfq\b`}
	belowMTU       = refusal{words: `full-size packet \(MTU \d+\)`}
	// An allowance that the MTU has outgrown does not stand in the way of other changes, but may of some.
	stillBelowMTU = refusal{words: belowMTU.words, optional: true}
	notAttached   = refusal{words: `not attached|nothing is attached|no policy`, status: 1}
	earlierWaits  = refusal{words: `still waits for .weir confirm.`, status: 1}
	nothingWaits  = refusal{words: `no change waits`, status: 1}
	// For 2 s after a capture was killed, it counts as running.
	captureRuns = refusal{words: `another capture is running`, status: 1, optional: true}
	// A capture gives up if the machine is too busy to run it.
	heldUp = refusal{words: `held up for seconds`, status: 1, optional: true}
)

// misfits returns the reasons why the links cannot go from the running policy, which may be nil, to the next.
func (m *model) misfits(running, next *policy, links ...*link) (refusals []refusal) {
	parsed := next.parsed()
	for _, r := range parsed.Rules {
		if m.hook == "xdp" && (r.Action.Kind == policer.ActionMark || r.Conform.Kind == policer.ActionMark) {
			refusals = append(refusals, markAtXDP)
		}
		if r.Action.Kind == policer.ActionDelay {
			refusals = append(refusals, delayWithoutFQ)
		}
	}
	for _, l := range links {
		switch {
		case holdsPacket(parsed, l.mtu):
		case running == nil || holdsPacket(running.parsed(), l.mtu):
			refusals = append(refusals, belowMTU)
		default:
			refusals = append(refusals, stillBelowMTU)
		}
	}
	return refusals
}

// holdsPacket reports whether every allowance in bytes has room for a packet of that size.
func holdsPacket(p *policer.Policy, size int) bool {
	for _, r := range p.Rules {
		if !r.InBytes() {
			continue
		}
		r = r.WithDefaults()
		allowances := []uint64{compile.Allowance(r.Limit)}
		if r.Total != (policer.Rate{}) {
			allowances = append(allowances, r.TotalBurst.Bytes)
		}
		for _, pool := range r.Pools {
			allowances = append(allowances, pool.TotalBurst.Bytes)
		}
		for _, o := range r.Overrides {
			if !o.Exempt && !o.Block {
				allowances = append(allowances, compile.OverrideAllowance(r, o))
			}
		}
		if slices.Min(allowances) < uint64(size+r.OverheadBytes) {
			return false
		}
	}
	return true
}

func compareBans(a, b policer.Ban) int {
	name := func(ban policer.Ban) []byte { return fmt.Append(nil, ban.Prefix, ban.Dst) }
	return slices.Compare(name(a), name(b))
}
