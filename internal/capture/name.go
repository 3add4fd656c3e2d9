package capture

import (
	"strconv"

	"github.com/weir/weir/internal/packet"
)

// A namer gives records the interface that a policy's flows go by: the capture's name for it or,
// if it has none that can stand in a flow's name, its index. It remembers the last, which is
// usually the next too.
type namer struct {
	last  Interface
	name  string
	words packet.Interface
}

func (n *namer) label(r *Record) {
	from := &r.Origin.Interface
	// Comparing even two empty names would cost a call for each packet.
	if n.name == "" || from.Index != n.last.Index || len(from.Name)|len(n.last.Name) != 0 && from.Name != n.last.Name {
		n.last, n.name = *from, from.Name
		if !packet.IsPlainName(n.name) {
			n.name = strconv.FormatUint(uint64(from.Index), 10)
		}
		n.words = packet.InterfaceOf(n.name)
	}
	r.Interface, r.Info.Interface = n.name, n.words
}
