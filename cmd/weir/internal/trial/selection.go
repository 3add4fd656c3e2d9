package trial

import (
	"github.com/weir/weir/internal/core/classify"
	"github.com/weir/weir/internal/packet"
	"github.com/weir/weir/policer"
)

// A Selection picks packets by address, as --only-src and --only-dst do.
type Selection struct{ classifier *classify.Classifier }

// NewSelection selects the IP packets that a match on addresses holds for.
func NewSelection(addresses policer.Match) *Selection {
	return &Selection{classify.New([]policer.Rule{{Match: addresses}})}
}

func (s *Selection) has(info packet.Info) bool {
	// Rules overlook neighbour discovery, but it has a direction like any other packet.
	info.Flags &^= packet.Discovery
	return len(s.classifier.Match(make([]int, 0, 1), &info)) > 0
}
