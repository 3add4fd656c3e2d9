package compile

// Under fragments: together, an engine keeps notes of first fragments in so many sets of so many
// ways. bpf/types.h has the same figures.
const (
	DatagramSetBits = 10
	DatagramSets    = 1 << DatagramSetBits
	DatagramWays    = 4
	// DatagramSetBytes is the size of struct datagram_set.
	DatagramSetBytes = 8 + DatagramWays*184
)
