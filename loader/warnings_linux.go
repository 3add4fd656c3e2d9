package loader

import (
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/weir/weir/internal/kernel/datapath"
)

// Warnings says why weir may not be policing as the policy says, now. Other tools can cause
// that at any time, so it is meant to be polled: its cost does not grow with the overrides.
func (a *Attachment) Warnings() ([]Warning, error) {
	warnings, err := retry(a.readWarnings)
	if err != nil {
		return warnings, err
	}
	return append(warnings, a.warningsOfRecord()...), nil
}

func (a *Attachment) readWarnings() (warnings []Warning, err error) {
	var tables *openedTables
	err = a.read(func(_ *device, now *running) (err error) {
		tables, err = a.cache.take(now)
		return err
	})
	// Stats reports another layout, and what needs no tables is worth knowing even so.
	if err != nil && !errors.Is(err, ErrLayout) {
		a.cache.drop()
		return nil, err
	}
	hasCilium := sync.OnceValue(func() bool {
		_, err := indexOf(ciliumDevice)
		return err == nil
	})
	err = a.eachInterface(func(dev *device, at occupant) error {
		own, err := warningsAhead(at)
		own = append(own, warningsOfRedirects(dev, a.direction, hasCilium)...)
		if err == nil && tables.Datapath != nil {
			var misfits []Warning
			misfits, err = warningsOfFit(dev, at.site.hook(), tables.Datapath)
			own = append(own, misfits...)
		}
		for _, w := range own {
			if a.Together() {
				w.Text = "on " + dev.name + ", " + w.Text
			}
			warnings = append(warnings, w)
		}
		return err
	})
	if tables.Datapath != nil {
		a.cache.keep(tables)
	}
	if err != nil {
		// The cached tables may be those of a program that has been detached.
		a.cache.drop()
	}
	return warnings, err
}

func warningsAhead(at occupant) ([]Warning, error) {
	ahead, err := at.site.ahead(at.id)
	if len(ahead) == 0 {
		return nil, err
	}
	return []Warning{{Kind: "filter_ahead", Text: aheadText(ahead)}}, err
}

// ciliumDevice is an interface that Cilium makes on each node.
const ciliumDevice = "cilium_host"

// warningsOfRedirects tells where packets may cross a pair of interfaces without meeting this end's hooks.
// The programs that do that run elsewhere, and the kernel keeps no count, so it goes by signs.
func warningsOfRedirects(dev *device, d Direction, hasCilium func() bool) []Warning {
	const advice = ", so weir does not police those; attach to the other end, in the pod's network namespace"
	switch {
	case dev.Type() == "netkit":
		return []Warning{{Kind: "redirected", Text: "packets that BPF programs redirect on netkit skip its TC hooks" + advice}}
	case dev.Type() == "veth" && d == Egress && dev.Attrs().NetNsID >= 0 && hasCilium():
		return []Warning{{Kind: "redirected", Text: "Cilium runs here, and its BPF host routing, if on, hands packets to a pod " +
			"past this end of the veth" + advice}}
	}
	return nil
}

// warningsOfFit tells how the interface has changed so that checkFit would not accept the running policy as a new one.
func warningsOfFit(dev *device, h Hook, tables *datapath.Datapath) (warnings []Warning, err error) {
	reason, err := tables.TooSmall(dev.Attrs().MTU)
	if err != nil {
		return nil, kernelError("read the running policy", err)
	}
	if reason != "" {
		warnings = append(warnings, Warning{Kind: "mtu", Text: "the MTU has outgrown the policy: " + reason})
	}
	if h == XDP {
		reads, err := tables.ReadsVLAN()
		if err != nil {
			return nil, kernelError("read the running policy", err)
		}
		if reads && stripsVLAN(dev) {
			warnings = append(warnings, Warning{Kind: "vlan_stripped", Text: strippedText(dev, reattachAtTC)})
		}
	}
	if !tables.Delays() {
		return warnings, nil
	}
	qdiscs, err := qdiscsOf(dev)
	if err == nil && !allFQ(leafQdiscs(qdiscs)) {
		warnings = append(warnings, Warning{Kind: "no_fq", Text: "the fq qdisc is gone, so packets that count as delayed leave at once; " +
			"attaching the policy again prints the command that puts it back"})
	}
	return warnings, err
}

// aheadText names only the first few, since a host may have thousands of filters.
func aheadText(ahead []string) string {
	const mostNamed = 3
	names := strings.Join(ahead[:min(len(ahead), mostNamed)], ", ")
	if len(ahead) > mostNamed {
		names += fmt.Sprintf(" and %d more", len(ahead)-mostNamed)
	}
	return fmt.Sprintf("other TC filters run before weir's (%s), and weir does not see the packets that they accept, drop or redirect", names)
}
