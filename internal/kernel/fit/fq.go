//go:build linux

package fit

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/weir/weir/internal/kernel/hooks"
	"github.com/weir/weir/internal/text/shell"
	"github.com/weir/weir/policer"
)

// A backlog is what fq must be able to hold for one of a policy's flows.
type backlog struct {
	packets uint64
	wait    time.Duration
}

// fqDefaults are the kernel's flow_limit and horizon, and fqDefaultLimit its limit for all flows.
var fqDefaults = backlog{packets: 100, wait: 10 * time.Second}

const fqDefaultLimit = 10000

// checkFQ refuses an interface that would ignore departure times, and returns a warning if it
// would drop packets that are only meant to wait.
func checkFQ(dev *hooks.Device, qdiscs []netlink.Qdisc, need backlog) (warning string, err error) {
	leaves := leafQdiscs(qdiscs)
	if !allFQ(leaves) {
		return "", fmt.Errorf("action delay needs the fq qdisc, or nothing would wait; set it with: %s", need.commands(dev, leaves))
	}
	for _, q := range leaves {
		fq := q.(*netlink.Fq)
		has := backlog{uint64(min(fq.FlowPacketLimit, fq.PacketLimit)), time.Duration(fq.Horizon) * time.Microsecond}
		if has.packets < need.packets || has.wait < need.wait {
			return fmt.Sprintf("fq holds %d packets of a flow for up to %v, but this policy can hold back %d for %v, "+
				"and fq would drop the rest; make room with: %s",
				has.packets, has.wait, need.packets, need.wait, need.commands(dev, leaves)), nil
		}
	}
	return "", nil
}

func allFQ(leaves []netlink.Qdisc) bool {
	return len(leaves) > 0 && !slices.ContainsFunc(leaves, func(q netlink.Qdisc) bool { return q.Type() != "fq" })
}

// leafQdiscs returns the egress qdiscs that hold packets themselves: the root, or the lowest
// ones under mq or a class hierarchy.
func leafQdiscs(qdiscs []netlink.Qdisc) (leaves []netlink.Qdisc) {
	egress := slices.DeleteFunc(slices.Clone(qdiscs), hooks.HoldsFilters)
	for _, q := range egress {
		own := q.Attrs()
		hasChild := slices.ContainsFunc(egress, func(other netlink.Qdisc) bool {
			parent := other.Attrs().Parent
			// Qdiscs that the kernel made itself all have handle 0, and only their root has children.
			return parent != netlink.HANDLE_ROOT && parent>>16 == own.Handle>>16 &&
				(own.Handle != 0 || own.Parent == netlink.HANDLE_ROOT)
		})
		if !hasChild {
			leaves = append(leaves, q)
		}
	}
	return leaves
}

// backlogOf returns the most that the policy holds back of one flow, in full-size packets.
func backlogOf(p *policer.Policy, mtu int) (most backlog) {
	for _, r := range p.Rules {
		if r.Action.Kind != policer.ActionDelay {
			continue
		}
		r = r.WithDefaults()
		include := func(rate policer.Rate, burst policer.Burst) {
			units, nanos := rate.Ratio()
			if units == 0 {
				return
			}
			// Floats will do: the figure is advice, and no verdict hangs on it.
			held, wait := float64(units)*float64(r.MaxDelay)/float64(nanos), r.MaxDelay
			if r.Algorithm == policer.LeakyBucket {
				held = float64(burst.Packets + burst.Bytes)
				wait = time.Duration(held * float64(nanos) / float64(units))
			}
			if rate.InBytes() {
				held /= float64(mtu)
			}
			most = backlog{max(most.packets, uint64(math.Ceil(held))), max(most.wait, wait)}
		}
		include(r.Rate, r.Burst)
		for _, o := range r.Overrides {
			include(o.Rate, o.Burst)
		}
	}
	return most
}

// commands returns a shell line that puts an fq with room for the backlog in place of each leaf.
// It keeps what is above them: one fq at the root would put all queues behind one lock.
func (b backlog) commands(dev *hooks.Device, leaves []netlink.Qdisc) string {
	// fq takes its horizon as 32 bits of microseconds.
	const longestHorizon = math.MaxUint32 / 1_000_000 * time.Second
	replace := "tc qdisc replace dev " + shell.Word(dev.Name)
	fq := fmt.Sprintf("fq flow_limit %d limit %d horizon %.0fs", max(b.packets, fqDefaults.packets), max(b.packets, fqDefaultLimit),
		math.Ceil(min(max(b.wait, fqDefaults.wait), longestHorizon).Seconds()))
	if len(leaves) == 0 || leaves[0].Attrs().Parent == netlink.HANDLE_ROOT {
		return replace + " root " + fq
	}
	var nameRoot string
	var classes []string
	byParent := func(a, b netlink.Qdisc) int { return cmp.Compare(a.Attrs().Parent, b.Attrs().Parent) }
	for _, q := range slices.SortedFunc(slices.Values(leaves), byParent) {
		major, minor := netlink.MajorMinor(q.Attrs().Parent)
		if major == 0 {
			// The mq that the kernel makes itself has handle 0, and tc cannot name its classes.
			major, nameRoot = 1, replace+" root handle 1: mq && "
		}
		classes = append(classes, fmt.Sprintf("%x:%x", major, minor))
	}
	return fmt.Sprintf("%sfor class in %s; do %s parent $class %s; done", nameRoot, strings.Join(classes, " "), replace, fq)
}
