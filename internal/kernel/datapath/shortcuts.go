//go:build linux

package datapath

import (
	"cmp"
	"errors"
	"math/bits"
	"slices"

	"github.com/weir/weir/internal/core/compile"
	"github.com/weir/weir/internal/core/table"
	"github.com/weir/weir/internal/kernel/bpfmap"
)

// shortcuts are the two tables that bpf/shortcuts.h reads, and the layers in use. The bits of a stem
// and of a layer must be set before their override is committed. A hint may be wrong.
type shortcuts struct {
	stems, hints, layers *bpfmap.Sparse
	shapes               []shapeOwner
}

type shapeOwner struct {
	rule   *compile.Rule
	family int
}

func (d *Datapath) shortcuts() (*shortcuts, error) {
	stems, errStems := d.sparse(d.index.InPlace.Stems)
	hints, errHints := d.sparse(d.index.InPlace.Hints)
	layers, errLayers := d.sparse(d.index.InPlace.Layers)
	s := &shortcuts{stems, hints, layers, make([]shapeOwner, len(d.index.InPlace.Shapes))}
	for i := range d.compiled.Rules {
		rule := &d.compiled.Rules[i]
		for family, first := range rule.FirstShape {
			for shape := range rule.Shapes[family] {
				s.shapes[first+shape] = shapeOwner{rule, family}
			}
		}
	}
	return s, errors.Join(errStems, errHints, errLayers)
}

func (s *shortcuts) note(key *compile.OverrideKey, terms *compile.Terms) {
	if layers := compile.LayersOf(key, terms); layers != 0 {
		*bpfmap.ValueAt[compile.Layers](s.layers, 0) |= layers
	}
	if key.Shape == compile.GroupShape {
		return
	}
	rule, family := s.shapes[key.Shape].rule, s.shapes[key.Shape].family
	bit := spread(key.Words[0]&rule.StemMasks[family], 0) >> 32 * uint64(len(s.stems.Memory)/8) >> 26
	*bpfmap.ValueAt[uint64](s.stems, uint32(bit/64)) |= 1 << (bit % 64)

	// The first shape is that of a single flow.
	account := cmp.Or(terms.Temporary.Group, terms.Lasting.Group, terms.Account)
	if account != 0 && key.Shape == uint64(rule.FirstShape[family]) {
		place := spread(key.Words[0], key.Words[1]) >> 32 * uint64(rule.HintRows[family])
		row, tag := bpfmap.ValueAt[compile.HintRow](s.hints, rule.FirstHintRow[family]+uint32(place>>32)), uint32(place)>>table.LimitIDBits
		if i := slices.IndexFunc(row[:], func(hint uint32) bool { return hint == 0 || hint>>table.LimitIDBits == tag }); i >= 0 {
			row[i] = tag<<table.LimitIDBits | account
		}
	}
}

func spread(firstWord, secondWord uint64) uint64 {
	return (bits.RotateLeft64(firstWord, 32) + secondWord) * 0x9e3779b97f4a7c15
}
