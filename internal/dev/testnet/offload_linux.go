package testnet

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// An Offload is one of ethtool's switches.
type Offload uint32

// The offloads that tests turn on and off.
const (
	TSO Offload = unix.ETHTOOL_STSO
	GRO Offload = unix.ETHTOOL_SGRO
	// Checksums is tx: leaving those of what is sent to the device.
	Checksums Offload = unix.ETHTOOL_STXCSUM
	// VLAN is rxvlan and txvlan together.
	VLAN Offload = unix.ETHTOOL_SFLAGS
)

// SetOffload does what ethtool -K does.
func (n *Namespace) SetOffload(device string, o Offload, on bool) error {
	s, err := n.socket(unix.AF_INET, unix.SOCK_DGRAM)
	if err != nil {
		return err
	}
	defer s.Close()
	value := &[2]uint32{uint32(o)}
	if on {
		value[1] = 1
	}
	if on && o == VLAN {
		value[1] = 1<<7 | 1<<8 // ETH_FLAG_TXVLAN and ETH_FLAG_RXVLAN
	}
	request := struct {
		name  [unix.IFNAMSIZ]byte
		value *[2]uint32
		_     [16]byte
	}{value: value}
	copy(request.name[:], device)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(s.fd), unix.SIOCETHTOOL, uintptr(unsafe.Pointer(&request))); errno != 0 {
		return fmt.Errorf("set an offload of %s: %w", device, errno)
	}
	return nil
}
