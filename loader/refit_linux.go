package loader

import "github.com/weir/weir/internal/kernel/datapath"

// refit replaces the program by one for the same policy, after want has said what it is to gain or
// lose. The caller is the only writer.
func (a *Attachment) refit(dev *device, want func(*datapath.Datapath)) error {
	return a.reload(dev, func(now *running) error {
		tables, err := openTables(now)
		if err != nil {
			return err
		}
		defer tables.Close()
		policy, err := storedPolicy(now)
		if err != nil {
			return err
		}
		want(tables)
		return a.swap(dev, now, tables, Plan{Policy: policy, Previous: policy}, Options{Direction: a.direction})
	})
}

// refitAfresh is refit for a program whose tables another release laid out.
func (a *Attachment) refitAfresh(dev *device, want func(*datapath.Datapath)) error {
	return a.reload(dev, func(now *running) error {
		policy, err := storedPolicy(now)
		if err != nil {
			return err
		}
		foreign := datapath.Foreign(now.program)
		want(foreign)
		plan := Plan{Policy: policy, Previous: policy, Notes: []string{afreshNote}}
		return a.swap(dev, now, foreign, plan, Options{Direction: a.direction})
	})
}

// reload lets swap replace the program, and brings dev up to date.
func (a *Attachment) reload(dev *device, swap func(*running) error) error {
	if err := a.onProgramOf(dev, swap); err != nil {
		return err
	}
	// At XDP the device's description names its program.
	fresh, err := readDevice(dev.index)
	if err == nil {
		dev.nativeXDP = fresh.nativeXDP
	}
	return err
}

func (a *Attachment) onProgramOf(dev *device, use func(*running) error) error {
	now, err := find(dev, a.direction)
	if err != nil {
		return err
	}
	defer now.program.Close()
	return use(now)
}
