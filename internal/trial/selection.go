package trial

import (
	"github.com/weir/weir/internal/classify"
	"github.com/weir/weir/internal/packet"
	"github.com/weir/weir/policer"
)

// A Selection picks packets by address, as --only-src and --only-dst do.
type Selection struct{ classifier *classify.Classifier }

// NewSelection selects the IP packets that a match on addresses holds for.
func NewSelection(addresses policer.Match) *Selection {
	return &Selection{classify.New([]policer.Rule{{Match: addresses}})}
}

func (s *Selection) has(p *policer.Packet) bool {
	var info packet.Info
	Parse(&info, p)
	// Rules overlook neighbour discovery, but it has a direction like any other packet.
	info.Flags &^= packet.Discovery
	rules := s.classifier.Match(&info)
	return rules.Has(0)
}

// Parse fills in the fields that tell which rules and flows a packet belongs to.
func Parse(info *packet.Info, p *policer.Packet) {
	packet.Parse(info, packet.Frame{Data: p.Data, Length: p.Length, Link: packet.Link(p.Link)})
}
