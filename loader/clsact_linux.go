package loader

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/kernel/datapath"
	"github.com/weir/weir/internal/text/shell"
)

// filterHandle spells "weir". Other tools count from 1, and replace what they find there.
const filterHandle = 0x77656972

// ownQdiscName is the filter's name when weir added the clsact qdisc, and so may remove it.
// The qdisc itself has no room for such a mark, and weir keeps no state off the interface.
const ownQdiscName = datapath.ProgramName + "+clsact"

// A clsactSite is a filter of the clsact qdisc, for kernels without tcx.
type clsactSite struct {
	dev       *device
	direction Direction
	priority  uint16
	ownsQdisc bool
}

func (clsactSite) hook() Hook { return TC }

func (s clsactSite) attach(p *ebpf.Program) (err error) {
	kind, err := filterQdisc(s.dev)
	switch {
	case err != nil:
		return err
	case kind == "ingress" && s.direction == Egress:
		return fmt.Errorf("its ingress qdisc stands where egress needs clsact; remove it, with its filters: tc qdisc del dev %s ingress",
			shell.Word(s.dev.name))
	case kind == "":
		if err := netlink.QdiscAdd(s.qdisc()); err != nil {
			return fmt.Errorf("add the clsact qdisc: %w", err)
		}
		defer func() {
			if err != nil {
				s.removeIdleQdisc()
			}
		}()
		s.ownsQdisc = true
	default:
		// Whichever direction is detached last removes the qdisc, so both must know whose it is.
		others, err := clsactOccupants(s.dev, Egress-s.direction)
		if err != nil {
			return err
		}
		s.ownsQdisc = len(others) > 0 && others[0].site.(clsactSite).ownsQdisc
	}
	return s.addFilter(p)
}

// addFilter takes the first priority that will have it. BPF filters for all protocols can
// share one, and there the newest runs first; any other kind of filter answers EINVAL.
func (s clsactSite) addFilter(p *ebpf.Program) (err error) {
	defer runtime.KeepAlive(p)
	const lastPriority = 1024
	for s.priority = 1; ; s.priority++ {
		err = netlink.FilterAdd(s.filter(p.FD()))
		if !errors.Is(err, unix.EINVAL) || s.priority == lastPriority {
			return err
		}
	}
}

// ahead relies on the kernel listing a chain's filters in the order in which they run.
func (s clsactSite) ahead(ebpf.ProgramID) ([]string, error) {
	// A kernel that has tcx runs all of those programs before any filter.
	names, err := tcxSite{s.dev.index, s.direction}.ahead(0)
	if err != nil {
		return nil, err
	}
	filters, err := filtersOf(s.dev, s.direction)
	for _, f := range filters {
		if isOwnFilter(f) {
			return names, nil
		}
		// Packets start in chain 0, and reach another only if a filter sends them there.
		if chain := f.Attrs().Chain; chain == nil || *chain == 0 {
			names = append(names, fmt.Sprintf("%s filter at priority %d", f.Type(), f.Attrs().Priority))
		}
	}
	return nil, cmp.Or(err, errStale)
}

func (s clsactSite) replace(_, next *ebpf.Program) error {
	defer runtime.KeepAlive(next)
	return netlink.FilterReplace(s.filter(next.FD()))
}

func (s clsactSite) detach(*ebpf.Program) error {
	err := netlink.FilterDel(s.filter(-1))
	if err == nil && s.ownsQdisc {
		s.removeIdleQdisc()
	}
	return err
}

// removeIdleQdisc frees the place for an ingress qdisc, unless any filter is left. On an error
// the qdisc stays, which does no harm to packets.
func (s clsactSite) removeIdleQdisc() {
	for _, d := range []Direction{Ingress, Egress} {
		// netlink.FilterList leaves out some of what tools put there, such as u32's empty tables.
		request := nl.NewNetlinkRequest(unix.RTM_GETTFILTER, unix.NLM_F_DUMP)
		request.AddData(&nl.TcMsg{Ifindex: int32(s.dev.index), Parent: filterParent(d)})
		if filters, err := request.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWTFILTER); err != nil || len(filters) > 0 {
			return
		}
	}
	_ = netlink.QdiscDel(s.qdisc())
}

func (s clsactSite) qdisc() netlink.Qdisc {
	return &netlink.Clsact{QdiscAttrs: netlink.QdiscAttrs{
		LinkIndex: s.dev.index, Parent: netlink.HANDLE_CLSACT, Handle: netlink.MakeHandle(0xffff, 0),
	}}
}

func (s clsactSite) filter(fd int) netlink.Filter {
	name := datapath.ProgramName
	if s.ownsQdisc {
		name = ownQdiscName
	}
	return &netlink.BpfFilter{
		FilterAttrs: netlink.FilterAttrs{
			LinkIndex: s.dev.index, Parent: filterParent(s.direction),
			Priority: s.priority, Handle: filterHandle, Protocol: unix.ETH_P_ALL,
		},
		Fd: fd, Name: name, DirectAction: true,
	}
}

func filtersOf(dev *device, d Direction) ([]netlink.Filter, error) {
	filters, err := retry(func() ([]netlink.Filter, error) { return netlink.FilterList(dev, filterParent(d)) })
	if err != nil {
		return nil, fmt.Errorf("list TC filters: %w", err)
	}
	return filters, nil
}

func isOwnFilter(f netlink.Filter) bool {
	bpf, ok := f.(*netlink.BpfFilter)
	return ok && bpf.Handle == filterHandle && bpf.Id != 0
}

func clsactOccupants(dev *device, d Direction) ([]occupant, error) {
	filters, err := filtersOf(dev, d)
	if err != nil {
		return nil, err
	}
	var occupants []occupant
	for _, f := range filters {
		if isOwnFilter(f) {
			own := f.(*netlink.BpfFilter)
			occupants = append(occupants, occupant{clsactSite{dev, d, own.Priority, own.Name == ownQdiscName}, ebpf.ProgramID(own.Id)})
		}
	}
	if len(occupants) > 0 && d == Egress {
		// An ingress qdisc lists its filters whichever direction is asked for.
		if kind, err := filterQdisc(dev); kind != "clsact" {
			return nil, err
		}
	}
	return occupants, nil
}

func filterParent(d Direction) uint32 {
	if d == Egress {
		return netlink.HANDLE_MIN_EGRESS
	}
	return netlink.HANDLE_MIN_INGRESS
}

// filterQdisc returns clsact or ingress, which share one handle, or nothing.
func filterQdisc(dev *device) (kind string, err error) {
	qdiscs, err := qdiscsOf(dev)
	if i := slices.IndexFunc(qdiscs, holdsFilters); i >= 0 {
		kind = qdiscs[i].Type()
	}
	return kind, err
}

func holdsFilters(q netlink.Qdisc) bool { return q.Attrs().Parent == netlink.HANDLE_CLSACT }

func qdiscsOf(dev *device) ([]netlink.Qdisc, error) {
	qdiscs, err := retry(func() ([]netlink.Qdisc, error) { return netlink.QdiscList(dev) })
	if err != nil {
		return nil, fmt.Errorf("list qdiscs: %w", err)
	}
	return qdiscs, nil
}
