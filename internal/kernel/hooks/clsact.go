//go:build linux

package hooks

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

	"github.com/weir/weir/internal/text/shell"
)

// filterHandle spells "weir". Other tools count from 1, and replace what they find there.
const filterHandle = 0x77656972

const filterName = "weir"

// ownQdiscName is the filter's name when weir added the clsact qdisc, and so may remove it.
// The qdisc itself has no room for such a mark, and weir keeps no state off the interface.
const ownQdiscName = filterName + "+clsact"

// A clsactPoint is a filter of the clsact qdisc, for kernels without tcx.
type clsactPoint struct {
	dev       *Device
	egress    bool
	priority  uint16
	ownsQdisc bool
}

func (clsactPoint) IsXDP() bool { return false }

func (s clsactPoint) Attach(p *ebpf.Program) (err error) {
	kind, err := filterQdisc(s.dev)
	switch {
	case err != nil:
		return err
	case kind == "ingress" && s.egress:
		return fmt.Errorf("its ingress qdisc stands where egress needs clsact; remove it, with its filters: tc qdisc del dev %s ingress",
			shell.Word(s.dev.Name))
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
		others, err := clsactPrograms(s.dev, !s.egress)
		if err != nil {
			return err
		}
		s.ownsQdisc = len(others) > 0 && others[0].Point.(clsactPoint).ownsQdisc
	}
	return s.addFilter(p)
}

// addFilter takes the first priority that will have it. BPF filters for all protocols can
// share one, and there the newest runs first; any other kind of filter answers EINVAL.
func (s clsactPoint) addFilter(p *ebpf.Program) (err error) {
	defer runtime.KeepAlive(p)
	const lastPriority = 1024
	for s.priority = 1; ; s.priority++ {
		err = netlink.FilterAdd(s.filter(p.FD()))
		if !errors.Is(err, unix.EINVAL) || s.priority == lastPriority {
			return err
		}
	}
}

// Ahead relies on the kernel listing a chain's filters in the order in which they run.
func (s clsactPoint) Ahead(ebpf.ProgramID) ([]string, error) {
	// A kernel that has tcx runs all of those programs before any filter.
	names, err := tcxPoint{s.dev.Index, s.egress}.Ahead(0)
	if err != nil {
		return nil, err
	}
	filters, err := filtersOf(s.dev, s.egress)
	for _, f := range filters {
		if isOwnFilter(f) {
			return names, nil
		}
		// Packets start in chain 0, and reach another only if a filter sends them there.
		if chain := f.Attrs().Chain; chain == nil || *chain == 0 {
			names = append(names, fmt.Sprintf("%s filter at priority %d", f.Type(), f.Attrs().Priority))
		}
	}
	return nil, cmp.Or(err, ErrStale)
}

func (s clsactPoint) Replace(_, next *ebpf.Program) error {
	defer runtime.KeepAlive(next)
	return netlink.FilterReplace(s.filter(next.FD()))
}

func (s clsactPoint) Detach(*ebpf.Program) error {
	err := netlink.FilterDel(s.filter(-1))
	if err == nil && s.ownsQdisc {
		s.removeIdleQdisc()
	}
	return err
}

// removeIdleQdisc frees the place for an ingress qdisc, unless any filter is left. On an error
// the qdisc stays, which does no harm to packets.
func (s clsactPoint) removeIdleQdisc() {
	for _, egress := range []bool{false, true} {
		// netlink.FilterList leaves out some of what tools put there, such as u32's empty tables.
		request := nl.NewNetlinkRequest(unix.RTM_GETTFILTER, unix.NLM_F_DUMP)
		request.AddData(&nl.TcMsg{Ifindex: int32(s.dev.Index), Parent: filterParent(egress)})
		if filters, err := request.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWTFILTER); err != nil || len(filters) > 0 {
			return
		}
	}
	_ = netlink.QdiscDel(s.qdisc())
}

func (s clsactPoint) qdisc() netlink.Qdisc {
	return &netlink.Clsact{QdiscAttrs: netlink.QdiscAttrs{
		LinkIndex: s.dev.Index, Parent: netlink.HANDLE_CLSACT, Handle: netlink.MakeHandle(0xffff, 0),
	}}
}

func (s clsactPoint) filter(fd int) netlink.Filter {
	name := filterName
	if s.ownsQdisc {
		name = ownQdiscName
	}
	return &netlink.BpfFilter{
		FilterAttrs: netlink.FilterAttrs{
			LinkIndex: s.dev.Index, Parent: filterParent(s.egress),
			Priority: s.priority, Handle: filterHandle, Protocol: unix.ETH_P_ALL,
		},
		Fd: fd, Name: name, DirectAction: true,
	}
}

func filtersOf(dev *Device, egress bool) ([]netlink.Filter, error) {
	filters, err := Retry(func() ([]netlink.Filter, error) { return netlink.FilterList(dev, filterParent(egress)) })
	if err != nil {
		return nil, fmt.Errorf("list TC filters: %w", err)
	}
	return filters, nil
}

// Filters names all that runs at TC in one direction of a device, whoever put it there.
func Filters(dev *Device, egress bool) ([]string, error) {
	names, err := tcxPoint{dev.Index, egress}.Ahead(0)
	if err != nil {
		return nil, err
	}
	// An ingress qdisc lists its filters whichever direction is asked for.
	if kind, err := filterQdisc(dev); kind == "" || egress && kind != "clsact" {
		return names, err
	}
	filters, err := filtersOf(dev, egress)
	for _, f := range filters {
		names = append(names, fmt.Sprintf("%s filter at priority %d", f.Type(), f.Attrs().Priority))
	}
	return names, err
}

func isOwnFilter(f netlink.Filter) bool {
	bpf, ok := f.(*netlink.BpfFilter)
	return ok && bpf.Handle == filterHandle && bpf.Id != 0
}

func clsactPrograms(dev *Device, egress bool) ([]Program, error) {
	filters, err := filtersOf(dev, egress)
	if err != nil {
		return nil, err
	}
	var programs []Program
	for _, f := range filters {
		if isOwnFilter(f) {
			own := f.(*netlink.BpfFilter)
			programs = append(programs, Program{clsactPoint{dev, egress, own.Priority, own.Name == ownQdiscName}, ebpf.ProgramID(own.Id)})
		}
	}
	if len(programs) > 0 && egress {
		// An ingress qdisc lists its filters whichever direction is asked for.
		if kind, err := filterQdisc(dev); kind != "clsact" {
			return nil, err
		}
	}
	return programs, nil
}

func filterParent(egress bool) uint32 {
	if egress {
		return netlink.HANDLE_MIN_EGRESS
	}
	return netlink.HANDLE_MIN_INGRESS
}

// filterQdisc returns clsact or ingress, which share one handle, or nothing.
func filterQdisc(dev *Device) (kind string, err error) {
	qdiscs, err := dev.Qdiscs()
	if i := slices.IndexFunc(qdiscs, HoldsFilters); i >= 0 {
		kind = qdiscs[i].Type()
	}
	return kind, err
}

// HoldsFilters reports whether a qdisc is clsact or ingress, which hold no packets.
func HoldsFilters(q netlink.Qdisc) bool { return q.Attrs().Parent == netlink.HANDLE_CLSACT }

// Clsact returns the Point for a first filter, whether or not the kernel has tcx.
func Clsact(dev *Device, egress bool) Point { return clsactPoint{dev: dev, egress: egress} }
