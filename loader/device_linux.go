package loader

import (
	"errors"
	"fmt"
	"net"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/errs"
)

// A device is an interface as it was at one moment.
type device struct {
	netlink.Link
	name  string
	index int
	// linkType is an ARPHRD constant.
	linkType uint16
	// nativeXDP and genericXDP are the programs in those modes, or zero. They exclude each other.
	nativeXDP, genericXDP ebpf.ProgramID
	// team is set for the writer of an interface that is together with others.
	team *team
}

// indexOf resolves a name, or an alternative name. Everything else goes by index, which
// survives a rename.
func indexOf(name string) (int, error) {
	link, err := netlink.LinkByName(name)
	if err == nil {
		return link.Attrs().Index, nil
	}
	if errors.As(err, new(netlink.LinkNotFoundError)) || errors.Is(err, unix.ERANGE) {
		return 0, errs.Of(ErrNoInterface, "no interface is named %q; `ip link` lists them", name)
	}
	return 0, fmt.Errorf("look up interface %q: %w", name, err)
}

// readDevice does not use netlink.LinkByIndex, which loses the link type's number, and the
// native XDP program when there is an offloaded one too.
func readDevice(index int) (*device, error) {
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
	return &device{
		Link: link, name: link.Attrs().Name, index: index, linkType: nl.DeserializeIfInfomsg(message).Type,
		nativeXDP:  programID(attribute(xdp, unix.IFLA_XDP_DRV_PROG_ID)),
		genericXDP: programID(attribute(xdp, unix.IFLA_XDP_SKB_PROG_ID)),
	}, nil
}

// hasEthernet says whether a program sees an Ethernet header first, or the IP header.
// It refuses a device that shows anything else.
func (d *device) hasEthernet() (bool, error) {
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
