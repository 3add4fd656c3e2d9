package testnet

import (
	"fmt"
	"os"
	"sync"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// tunQueuePackets lets a tun device ride out a relay that is short of CPU.
const tunQueuePackets = 20000

// AddVeth joins two namespaces, or one to itself, by a veth pair that is down.
func AddVeth(a *Namespace, nameInA string, b *Namespace, nameInB string) error {
	return AddVethWithQueues(a, nameInA, b, nameInB, 0)
}

// AddVethWithQueues is AddVeth with so many queues each way. Zero leaves the kernel's one.
func AddVethWithQueues(a *Namespace, nameInA string, b *Namespace, nameInB string, queues int) error {
	veth := netlink.NewVeth(netlink.NewLinkAttrs())
	veth.NumRxQueues, veth.NumTxQueues = queues, queues
	veth.Name, veth.PeerName, veth.PeerNamespace = nameInA, nameInB, netlink.NsFd(b.FD())
	if err := a.Netlink.LinkAdd(veth); err != nil {
		return fmt.Errorf("add veth %s: %w", nameInA, err)
	}
	return nil
}

// AddTun adds a tun device that is down. It lasts until the file is closed. Each read from
// the file is an IP packet that the device sent, and each write one that it receives.
func (n *Namespace) AddTun(name string) (*os.File, error) {
	tun := &netlink.Tuntap{
		LinkAttrs: netlink.LinkAttrs{Name: name},
		Mode:      netlink.TUNTAP_MODE_TUN, Flags: netlink.TUNTAP_NO_PI, Queues: 1, NonPersist: true,
	}
	if err := n.Do(func() error { return netlink.LinkAdd(tun) }); err != nil {
		return nil, fmt.Errorf("add tun %s: %w", name, err)
	}
	if err := n.Netlink.LinkSetTxQLen(tun, tunQueuePackets); err != nil {
		_ = tun.Fds[0].Close()
		return nil, err
	}
	return tun.Fds[0], nil
}

// joinByTun gives each namespace a tun device and relays packets between them until stop.
func joinByTun(a, b *Namespace) (stop func(), err error) {
	inA, err := a.AddTun(Device)
	if err != nil {
		return nil, err
	}
	inB, err := b.AddTun(Device)
	if err != nil {
		_ = inA.Close()
		return nil, err
	}
	var relays sync.WaitGroup
	relays.Go(func() { relay(inA, inB) })
	relays.Go(func() { relay(inB, inA) })
	return func() {
		_, _ = inA.Close(), inB.Close()
		relays.Wait()
	}, nil
}

func relay(from, to *os.File) {
	packet := make([]byte, unix.IP_MAXPACKET)
	for {
		n, err := from.Read(packet)
		if err != nil {
			return
		}
		// A write fails while the far device is down: that loses the packet, as a wire would.
		_, _ = to.Write(packet[:n])
	}
}
