package packet

import (
	"encoding/binary"
	"math"
	"net/netip"
)

// A Family is an IP version, numbered to index arrays.
type Family uint8

// The families.
const (
	IPv4 Family = iota
	IPv6
)

// An Address is a 128-bit number, high word first. An IPv4 address fills the top 32 bits,
// so that prefixes and ranges work alike for both families.
type Address [2]uint64

// AddressOf converts an address. An IPv4-mapped address stays IPv6, as it is on the wire.
func AddressOf(addr netip.Addr) (Address, Family) {
	if addr.Is4() {
		octets := addr.As4()
		return address4(octets[:]), IPv4
	}
	octets := addr.As16()
	return address6(octets[:]), IPv6
}

func address4(b []byte) Address { return Address{uint64(binary.BigEndian.Uint32(b)) << 32} }

func address6(b []byte) Address {
	return Address{binary.BigEndian.Uint64(b), binary.BigEndian.Uint64(b[8:])}
}

// Addr is the inverse of AddressOf.
func (a Address) Addr(family Family) netip.Addr {
	var octets [16]byte
	binary.BigEndian.PutUint64(octets[:], a[0])
	if family == IPv4 {
		return netip.AddrFrom4([4]byte(octets[:4]))
	}
	binary.BigEndian.PutUint64(octets[8:], a[1])
	return netip.AddrFrom16(octets)
}

// Mask returns the address with the given number of leading ones.
func Mask(bits int) Address {
	if bits <= 64 {
		return Address{^(math.MaxUint64 >> max(bits, 0))}
	}
	return Address{math.MaxUint64, ^(math.MaxUint64 >> (bits - 64))}
}

// And returns the bits that are set in both.
func (a Address) And(mask Address) Address { return Address{a[0] & mask[0], a[1] & mask[1]} }

// Less compares addresses as numbers.
func (a Address) Less(b Address) bool { return a[0] < b[0] || a[0] == b[0] && a[1] < b[1] }
