//go:build linux

package datapath

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/weir/weir/internal/core/compile"
)

func (l *loading) giveOverrides() (err error) {
	o, x := &l.compiled.Overrides, &l.index.InPlace
	if len(o.Keys) == 0 {
		return nil
	}
	room := uint32(len(o.Keys) + compile.Spare(len(o.Keys)))
	if x.Overrides, err = l.create(l.spec.Maps["weir_overrides"], room); err != nil {
		return err
	}
	if x.Terms, err = l.create(l.spec.Maps["weir_terms"], room); err != nil {
		return err
	}
	if x.Stems, err = l.create(l.spec.Maps["weir_stems"], uint32(compile.StemWords(len(o.Keys)))); err != nil {
		return err
	}
	l.given["weir_stems"] = l.maps[x.Stems].Map
	l.given["weir_overrides"], l.given["weir_terms"], x.Shapes = l.maps[x.Overrides].Map, l.maps[x.Terms].Map, o.Shapes
	memory, err := l.memory(x.Terms)
	if err != nil {
		return err
	}
	for i, overrides := 0, valuesIn[override](memory); i < len(o.Terms); i++ {
		overrides[i].Sides[0] = o.Terms[i]
	}
	return errors.Join(l.addKeys(o.Keys, 0), l.giveFrozen("weir_shapes", bytesOf(o.Shapes)))
}

// addKeys makes keys lead to the overrides from this index on.
func (d *Datapath) addKeys(keys []compile.OverrideKey, first uint32) error {
	hash, err := d.open(d.index.InPlace.Overrides)
	if err != nil || len(keys) == 0 {
		return err
	}
	indexes := make([]uint32, len(keys))
	for i := range indexes {
		indexes[i] = first + uint32(i)
	}
	if _, err := hash.BatchUpdate(keys, indexes, nil); err != nil {
		return fmt.Errorf("store the overrides: %w", err)
	}
	return d.addStems(keys)
}

// addStems sets the bits that may_have_override in bpf/terms.h asks before it searches.
func (d *Datapath) addStems(keys []compile.OverrideKey) error {
	memory, err := d.memory(d.index.InPlace.Stems)
	if err != nil {
		return err
	}
	maskOfShape := make([]uint64, len(d.index.InPlace.Shapes))
	for i := range d.compiled.Rules {
		rule := &d.compiled.Rules[i]
		for family, first := range rule.FirstShape {
			for shape := range rule.Shapes[family] {
				maskOfShape[first+shape] = rule.StemMasks[family]
			}
		}
	}
	words := valuesIn[uint64](memory)
	for i := range keys {
		stem := keys[i].Words[0] & maskOfShape[keys[i].Shape]
		hash := (stem ^ stem>>32) * 0x9e3779b97f4a7c15
		atomic.OrUint64(&words[hash>>32*uint64(len(words))>>32], 1<<(hash>>26&63))
	}
	return nil
}
