package loader

import (
	"errors"

	"github.com/weir/weir/internal/kernel/datapath"
)

// A program sees only an interface's index, and a flow under per: interface goes by the name. The
// roster leads from one to the other. It learns of a rename when weir next looks at the interface.

// rosterOfOne is for an interface that is not together with others.
func rosterOfOne(dev *device) (*datapath.Roster, error) {
	roster, err := datapath.NewRoster()
	if err != nil {
		return nil, err
	}
	if err := roster.List(dev.index, dev.name); err != nil {
		return nil, errors.Join(err, roster.Close())
	}
	return roster, nil
}

// noteName brings the interface's name up to date, if its program has a roster.
func noteName(dev *device, now *running) error {
	roster, err := datapath.RosterOf(now.program)
	if err != nil {
		return kernelError("read the interface's name in the program", err)
	}
	if roster == nil {
		return nil
	}
	defer roster.Close()
	return roster.List(dev.index, dev.name)
}
