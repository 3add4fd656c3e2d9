//go:build linux

package hooks

import (
	"errors"
	"fmt"
	"net"
	"runtime"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/errs"
)

// A Device is an interface as it was at one moment.
type Device struct {
	netlink.Link
	Name  string
	Index int
	// linkType is an ARPHRD constant.
	linkType uint16
	// NativeXDP and GenericXDP are the programs in those modes, or zero. They exclude each other.
	NativeXDP, GenericXDP ebpf.ProgramID
}

// IndexOf resolves a name, or an alternative name. Everything else goes by index, which
// survives a rename.
func IndexOf(name string) (int, error) {
	link, err := netlink.LinkByName(name)
	if err == nil {
		return link.Attrs().Index, nil
	}
	if errors.As(err, new(netlink.LinkNotFoundError)) || errors.Is(err, unix.ERANGE) {
		return 0, errs.Of(ErrNoInterface, "no interface is named %q; `ip link` lists them", name)
	}
	return 0, fmt.Errorf("look up interface %q: %w", name, err)
}

// ReadDevice does not use netlink.LinkByIndex, which loses the link type's number, and the
// native XDP program when there is an offloaded one too.
func ReadDevice(index int) (*Device, error) {
	messages, err := linkRequest(unix.RTM_GETLINK, index).Execute(unix.NETLINK_ROUTE, unix.RTM_NEWLINK)
	if errors.Is(err, unix.ENODEV) {
		return nil, errs.Of(errors.Join(ErrNoInterface, ErrNotAttached), "the interface is gone")
	}
	if err != nil {
		return nil, fmt.Errorf("read the interface: %w", err)
	}
	message := messages[0]
	link, err := netlink.LinkDeserialize(nil, message)
	if err != nil {
		return nil, fmt.Errorf("read the interface: %w", err)
	}
	xdp := attribute(message[unix.SizeofIfInfomsg:], unix.IFLA_XDP)
	return &Device{
		Link: link, Name: link.Attrs().Name, Index: index, linkType: nl.DeserializeIfInfomsg(message).Type,
		NativeXDP:  programID(attribute(xdp, unix.IFLA_XDP_DRV_PROG_ID)),
		GenericXDP: programID(attribute(xdp, unix.IFLA_XDP_SKB_PROG_ID)),
	}, nil
}

// HasEthernet says whether a program sees an Ethernet header first, or the IP header.
// It refuses a device that shows anything else.
func (d *Device) HasEthernet() (bool, error) {
	switch d.linkType {
	case unix.ARPHRD_ETHER, unix.ARPHRD_LOOPBACK:
		return true, nil
	case unix.ARPHRD_NONE, unix.ARPHRD_RAWIP, unix.ARPHRD_PPP,
		unix.ARPHRD_TUNNEL, unix.ARPHRD_TUNNEL6, unix.ARPHRD_SIT:
		// These are in the kernel's dev_is_mac_header_xmit. Since 5.14 the tunnels among them
		// also leave no outer header on what they receive.
		return false, nil
	case unix.ARPHRD_IPGRE, unix.ARPHRD_IP6GRE:
		if gre, ok := d.Link.(*netlink.Gretun); ok && isUnicast(gre.Remote) {
			return false, nil
		}
		// Such a tunnel has header_ops, and its outer header serves as the link header.
		return false, errors.New("a GRE tunnel without one remote address cannot be policed: attach to the interface under it")
	}
	return false, fmt.Errorf("link type %s cannot be policed: weir reads Ethernet, and devices that carry bare IP packets",
		d.Attrs().EncapType)
}

func isUnicast(ip net.IP) bool { return len(ip) > 0 && !ip.IsUnspecified() && !ip.IsMulticast() }

func linkRequest(kind, index int) *nl.NetlinkRequest {
	request := nl.NewNetlinkRequest(kind, unix.NLM_F_ACK)
	header := nl.NewIfInfomsg(unix.AF_UNSPEC)
	header.Index = int32(index)
	request.AddData(header)
	return request
}

// attribute returns the value of a netlink attribute, or nil.
func attribute(attributes []byte, kind uint16) []byte {
	parsed, _ := nl.ParseRouteAttr(attributes) // LinkDeserialize has parsed the same bytes.
	for _, a := range parsed {
		if a.Attr.Type&nl.NLA_TYPE_MASK == kind {
			return a.Value
		}
	}
	return nil
}

func programID(value []byte) ebpf.ProgramID {
	if value == nil {
		return 0
	}
	return ebpf.ProgramID(nl.NativeEndian().Uint32(value))
}

// StripsVLAN reports whether receive VLAN offload is on. If that cannot be read, it may be.
func (d *Device) StripsVLAN() bool {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return true
	}
	defer unix.Close(fd)
	const flagRxVLAN = 1 << 8 // ETH_FLAG_RXVLAN
	value := &struct{ command, flags uint32 }{command: unix.ETHTOOL_GFLAGS}
	request := struct {
		name [unix.IFNAMSIZ]byte
		data unsafe.Pointer
		_    [16]byte
	}{data: unsafe.Pointer(value)}
	copy(request.name[:], d.Name)
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.SIOCETHTOOL, uintptr(unsafe.Pointer(&request)))
	runtime.KeepAlive(value)
	return errno != 0 || value.flags&flagRxVLAN != 0
}

// Driver returns the name of the device's driver, or nothing if it gives none.
func (d *Device) Driver() string {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return ""
	}
	defer unix.Close(fd)
	info, err := unix.IoctlGetEthtoolDrvinfo(fd, d.Name)
	if err != nil {
		return ""
	}
	return unix.ByteSliceToString(info.Driver[:])
}

// Qdiscs lists them as they are now.
func (d *Device) Qdiscs() ([]netlink.Qdisc, error) {
	qdiscs, err := Retry(func() ([]netlink.Qdisc, error) { return netlink.QdiscList(d) })
	if err != nil {
		return nil, fmt.Errorf("list qdiscs: %w", err)
	}
	return qdiscs, nil
}
