//go:build linux

package hooks

import (
	"runtime"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink/nl"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// An xdpPoint is a device's native XDP hook, which holds one program.
type xdpPoint struct{ index int }

func (xdpPoint) IsXDP() bool { return true }

func (s xdpPoint) Attach(p *ebpf.Program) error { return s.Replace(nil, p) }

func (xdpPoint) Ahead(ebpf.ProgramID) ([]string, error) { return nil, nil }

func (s xdpPoint) Detach(p *ebpf.Program) error { return s.Replace(p, nil) }

// Replace has the kernel check that the hook holds old, so that it never touches another
// tool's program. A nil program stands for an empty hook.
func (s xdpPoint) Replace(old, next *ebpf.Program) error {
	defer runtime.KeepAlive(old)
	defer runtime.KeepAlive(next)

	// Only a socket that asks for it gets the kernel's reason for a refusal. The library's own
	// switch is global, and would change the errors of the program that imports this package.
	socket, err := nl.GetNetlinkSocketAt(netns.None(), netns.None(), unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer socket.Close()
	if err := socket.SetExtAck(true); err != nil {
		return err
	}

	xdp := nl.NewRtAttr(unix.IFLA_XDP|unix.NLA_F_NESTED, nil)
	xdp.AddRtAttr(unix.IFLA_XDP_FD, descriptor(next))
	xdp.AddRtAttr(unix.IFLA_XDP_EXPECTED_FD, descriptor(old))
	xdp.AddRtAttr(unix.IFLA_XDP_FLAGS, nl.Uint32Attr(unix.XDP_FLAGS_DRV_MODE|unix.XDP_FLAGS_REPLACE))
	request := linkRequest(unix.RTM_SETLINK, s.index)
	request.AddData(xdp)
	request.Sockets = map[int]*nl.SocketHandle{unix.NETLINK_ROUTE: {Socket: socket}}
	_, err = request.Execute(unix.NETLINK_ROUTE, 0)
	return err
}

func descriptor(p *ebpf.Program) []byte {
	fd := -1
	if p != nil {
		fd = p.FD()
	}
	return nl.Uint32Attr(uint32(fd))
}
