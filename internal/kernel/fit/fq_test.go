//go:build linux

package fit

import (
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/weir/weir/internal/kernel/hooks"
	"github.com/weir/weir/policer"
)

func TestTheBacklogOfAPolicy(t *testing.T) {
	for rule, want := range map[string]backlog{
		"rate: 5000pps":                                                   {},
		"rate: 5000pps, action: delay":                                    {500, 100 * time.Millisecond},
		"rate: 12mbit, action: delay, max-delay: 2s":                      {2000, 2 * time.Second},
		"rate: 10pps, action: delay, algorithm: leaky-bucket, burst: 300": {300, 30 * time.Second},
		"rate: 10pps, action: delay, overrides: [{flow: 192.0.2.1, rate: 9000pps}, {flow: 192.0.2.2, block: true}]": {900, 100 * time.Millisecond},
	} {
		p, err := policer.Parse([]byte("rules: [{name: r, per: src, " + rule + "}]"))
		if err != nil {
			t.Fatal(err)
		}
		if got := backlogOf(p, 1500); got != want {
			t.Errorf("%s: got %v, want %v", rule, got, want)
		}
	}
}

func TestEveryQueueMustBeAnFQWithRoom(t *testing.T) {
	const root, one = netlink.HANDLE_ROOT, 1 << 16
	qdisc := func(kind string, handle, parent uint32) netlink.Qdisc {
		attrs := netlink.QdiscAttrs{Handle: handle, Parent: parent}
		if kind == "fq" {
			return &netlink.Fq{QdiscAttrs: attrs, FlowPacketLimit: 100, PacketLimit: 10000, Horizon: 10e6}
		}
		return &netlink.GenericQdisc{QdiscAttrs: attrs, QdiscType: kind}
	}
	fq := []netlink.Qdisc{qdisc("fq", one, root), qdisc("clsact", 0xffff<<16, netlink.HANDLE_CLSACT)}
	underMQ := []netlink.Qdisc{qdisc("mq", one, root), qdisc("fq", 0, one|1), qdisc("fq", 0, one|2)}
	fits := backlog{100, 10 * time.Second}
	for name, c := range map[string]struct {
		qdiscs           []netlink.Qdisc
		need             backlog
		warning, refusal string
	}{
		"root":       {qdiscs: fq, need: fits},
		"under mq":   {qdiscs: underMQ, need: fits},
		"default mq": {qdiscs: []netlink.Qdisc{qdisc("mq", 0, root), qdisc("fq", 0, 1), qdisc("fq", 0, 2)}, need: fits},
		"none":       {refusal: "tc qdisc replace dev eth0 root fq flow_limit 100 limit 10000 horizon 10s"},
		"noqueue":    {qdiscs: []netlink.Qdisc{qdisc("noqueue", 0, root)}, refusal: "root fq"},
		"one is not": {qdiscs: []netlink.Qdisc{qdisc("mq", 0, root), qdisc("fq", 0, 1), qdisc("fq_codel", 0, 2)},
			refusal: "root handle 1: mq && for class in 1:1 1:2; do"},
		"too short": {qdiscs: fq, need: backlog{101, time.Second}, warning: "root fq flow_limit 101"},
		"too brief": {qdiscs: fq, need: backlog{1, 10500 * time.Millisecond}, warning: "horizon 11s"},
		"short in mq": {qdiscs: underMQ, need: backlog{20000, time.Second},
			warning: "with: for class in 1:1 1:2; do tc qdisc replace dev eth0 parent $class fq flow_limit 20000 limit 20000"},
		"short in default mq": {qdiscs: []netlink.Qdisc{qdisc("mq", 0, root), qdisc("fq", 0, 10), qdisc("fq", 0, 9)},
			need: backlog{101, 0}, warning: "handle 1: mq && for class in 1:9 1:a; do"},
		"beyond any horizon": {qdiscs: fq, need: backlog{1, 2 * time.Hour}, warning: "horizon 4294s"},
	} {
		warning, err := checkFQ(&hooks.Device{Name: "eth0"}, c.qdiscs, c.need)
		refusal := ""
		if err != nil {
			refusal = err.Error()
		}
		for _, pair := range [][2]string{{warning, c.warning}, {refusal, c.refusal}} {
			if got, want := pair[0], pair[1]; !strings.Contains(got, want) || (got == "") != (want == "") {
				t.Errorf("%s: got %q, want %q", name, got, want)
			}
		}
	}
}
