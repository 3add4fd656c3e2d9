//go:build linux

package hooks

import (
	"errors"
	"fmt"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// Ports returns the devices under a bridge or bond, but no more than most. The library would read the
// listing to its end, and a bridge for containers has thousands.
func Ports(master, most int) ([]*Device, error) {
	ports, err := Retry(func() ([]*Device, error) { return firstPorts(master, most) })
	if err != nil {
		return nil, fmt.Errorf("list the bridge's ports: %w", err)
	}
	return ports, nil
}

func firstPorts(master, most int) (ports []*Device, err error) {
	socket, err := nl.GetNetlinkSocketAt(netns.None(), netns.None(), unix.NETLINK_ROUTE)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	request := nl.NewNetlinkRequest(unix.RTM_GETLINK, unix.NLM_F_DUMP)
	request.AddData(nl.NewIfInfomsg(unix.AF_UNSPEC))
	request.AddData(nl.NewRtAttr(unix.IFLA_MASTER, nl.Uint32Attr(uint32(master))))
	if err := socket.Send(request); err != nil {
		return nil, err
	}
	for {
		messages, _, err := socket.Receive()
		if err != nil {
			return nil, err
		}
		for _, m := range messages {
			switch {
			case len(ports) == most:
				return ports, nil
			case m.Header.Flags&unix.NLM_F_DUMP_INTR != 0:
				return nil, netlink.ErrDumpInterrupted
			case m.Header.Type != unix.RTM_NEWLINK:
				// The last message begins with an error's negative number, or zero.
				if errno := -int32(nl.NativeEndian().Uint32(m.Data)); errno != 0 {
					return nil, unix.Errno(errno)
				}
				return ports, nil
			}
			port, err := parseDevice(m.Data)
			if err != nil {
				return nil, err
			}
			ports = append(ports, port)
		}
	}
}

// PeerHasXDP reports whether the other end of a veth has a native XDP program, in whichever namespace it is.
func (d *Device) PeerHasXDP() (bool, error) {
	request := linkRequest(unix.RTM_GETLINK, d.Attrs().ParentIndex)
	if namespace := d.Attrs().NetNsID; namespace >= 0 {
		request.AddData(nl.NewRtAttr(unix.IFLA_TARGET_NETNSID, nl.Uint32Attr(uint32(namespace))))
	}
	messages, err := request.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWLINK)
	if errors.Is(err, unix.ENODEV) {
		return false, nil
	}
	if err != nil {
		return false, fmt.Errorf("read the other end of %s: %w", d.Name, err)
	}
	return Attribute(messages[0][unix.SizeofIfInfomsg:], unix.IFLA_XDP, unix.IFLA_XDP_DRV_PROG_ID) != nil, nil
}
