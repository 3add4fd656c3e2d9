//go:build linux

package datapath

import (
	"errors"
	"fmt"

	"github.com/cilium/ebpf"

	"github.com/weir/weir/internal/core/compile"
	"github.com/weir/weir/internal/kernel/bpfmap"
)

func (l *loading) giveOverrides() (err error) {
	o, x := &l.compiled.Overrides, &l.index.InPlace
	if len(o.Keys) == 0 {
		return nil
	}
	room := uint32(len(o.Keys) + compile.Spare(len(o.Keys)))
	for _, m := range []struct {
		name    string
		id      *ebpf.MapID
		entries uint32
	}{
		{"weir_overrides", &x.Overrides, room}, {"weir_terms", &x.Terms, room},
		{"weir_stems", &x.Stems, uint32(compile.StemWords(len(o.Keys)))}, {"weir_hints", &x.Hints, o.HintRows},
		{"weir_layers", &x.Layers, 1},
	} {
		if *m.id, err = l.create(l.spec.Maps[m.name], m.entries); err != nil {
			return err
		}
		l.given[m.name] = l.maps[*m.id].Map
	}
	x.Shapes = o.Shapes
	shortcuts, err := l.shortcuts()
	if err != nil {
		return err
	}
	memory, err := l.memory(x.Terms)
	if err != nil {
		return err
	}
	for i, overrides := 0, bpfmap.ValuesIn[override](memory); i < len(o.Terms); i++ {
		overrides[i].Sides[0] = o.Terms[i]
		shortcuts.note(&o.Keys[i], &o.Terms[i])
	}
	return errors.Join(l.addKeys(o.Keys, 0), l.giveFrozen("weir_shapes", bpfmap.BytesOf(o.Shapes)))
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
	return nil
}

// readOverrides returns the shapes, keys and terms that packets see now. The registry must have been read.
func (d *Datapath) readOverrides() (compile.Overrides, error) {
	x := &d.index.InPlace
	if x.Overrides == 0 {
		return compile.Overrides{}, nil
	}
	hash, errHash := d.open(x.Overrides)
	memory, errTerms := d.memory(x.Terms)
	if err := errors.Join(errHash, errTerms); err != nil {
		return compile.Overrides{}, err
	}
	keys, indexes := make([]compile.OverrideKey, hash.MaxEntries()), make([]uint32, hash.MaxEntries())
	count, err := hash.BatchLookup(new(ebpf.MapBatchCursor), keys, indexes, nil)
	if err != nil && !errors.Is(err, ebpf.ErrKeyNotExist) {
		return compile.Overrides{}, fmt.Errorf("read the overrides: %w", err)
	}
	o := compile.Overrides{
		Shapes: x.Shapes, Keys: keys[:count], Terms: make([]compile.Terms, count), Index: make(map[compile.OverrideKey]uint32, count),
	}
	overrides := bpfmap.ValuesIn[override](memory)
	for i, key := range o.Keys {
		o.Index[key], o.Terms[i] = uint32(i), overrides[indexes[i]].at(d.revision)
	}
	return o, nil
}

// at returns the terms as of a revision, which leaves out what a killed writer did not commit.
func (o *override) at(revision uint32) compile.Terms {
	if o.Latest>>1 > revision {
		return o.Sides[o.Latest&1^1]
	}
	return o.Sides[o.Latest&1]
}
