package inspect

// A bitset has a bit for each of a sample's [rows].
type bitset []uint64

func bitsetOf(packets int, has func(packet int) bool) bitset {
	s := make(bitset, (packets+63)/64)
	for i := range packets {
		if has(i) {
			s[i/64] |= 1 << (i % 64)
		}
	}
	return s
}

func (s bitset) has(packet int) bool { return s[packet/64]>>(packet%64)&1 == 1 }

func (s bitset) keep(other bitset) {
	for i := range s {
		s[i] &= other[i]
	}
}

func (s bitset) remove(other bitset) {
	for i := range s {
		s[i] &^= other[i]
	}
}
