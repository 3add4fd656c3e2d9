//go:build linux

package datapath

import (
	"errors"

	"github.com/weir/weir/internal/kernel/cutthrough"
)

// WantCutThrough says whether the program that takes over from this one has the code and maps of cut-through.
// Otherwise it has them if this one does.
func (d *Datapath) WantCutThrough(on bool) { d.wanted.cutThrough = &on }

func (l *loading) giveCutThrough() error {
	on, err := cutthrough.IsOn(l.previous.program)
	if wanted := l.previous.wanted.cutThrough; wanted != nil {
		on = *wanted
	}
	if err != nil || !on {
		return err
	}
	maps, err := cutthrough.Open(l.previous.program)
	if maps == nil && err == nil {
		maps, err = cutthrough.New()
	}
	if err != nil {
		return err
	}
	l.attached.CutsThrough = true
	return errors.Join(l.giveAll(maps.IDs()), maps.Close())
}
