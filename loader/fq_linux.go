package loader

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/vishvananda/netlink"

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
func checkFQ(dev *device, qdiscs []netlink.Qdisc, need backlog) (warning string, err error) {
	leaves := leafQdiscs(qdiscs)
	if !allFQ(leaves) {
		return "", fmt.Errorf("action delay needs the fq qdisc, or nothing would wait; set it with: %s", need.command(dev, "root"))
	}
	for _, q := range leaves {
		fq := q.(*netlink.Fq)
		has := backlog{uint64(min(fq.FlowPacketLimit, fq.PacketLimit)), time.Duration(fq.Horizon) * time.Microsecond}
		if has.packets >= need.packets && has.wait >= need.wait {
			continue
		}
		place := "root"
		if fq.Parent != netlink.HANDLE_ROOT {
			place = "parent " + netlink.HandleStr(fq.Parent)
		}
		return fmt.Sprintf("fq holds %d packets of a flow for up to %v, but this policy can hold back %d for %v, and fq would drop the rest; make room with: %s",
			has.packets, has.wait, need.packets, need.wait, need.command(dev, place)), nil
	}
	return "", nil
}

func allFQ(leaves []netlink.Qdisc) bool {
	return len(leaves) > 0 && !slices.ContainsFunc(leaves, func(q netlink.Qdisc) bool { return q.Type() != "fq" })
}

// leafQdiscs returns the egress qdiscs that hold packets themselves: the root, or the lowest
// ones under mq or a class hierarchy.
func leafQdiscs(qdiscs []netlink.Qdisc) (leaves []netlink.Qdisc) {
	egress := slices.DeleteFunc(slices.Clone(qdiscs), holdsFilters)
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

// command returns the tc line that gives the device an fq with room for the backlog.
func (b backlog) command(dev *device, place string) string {
	line := fmt.Sprintf("tc qdisc replace dev %s %s fq flow_limit %d", shell.Word(dev.name), place, max(b.packets, fqDefaults.packets))
	line += fmt.Sprintf(" limit %d", max(b.packets, fqDefaultLimit))
	return line + fmt.Sprintf(" horizon %.0fs", math.Ceil(max(b.wait, fqDefaults.wait).Seconds()))
}
