package loader

import (
	"errors"

	"github.com/weir/weir/internal/kernel/datapath"
)

// refit replaces the program by one for the same policy, after want has said what it is to gain or
// lose. It returns notes for the operator. The caller is the only writer.
func (a *Attachment) refit(dev *device, want func(*datapath.Datapath)) (notes []string, err error) {
	err = a.onProgramOf(dev, func(now *running) error {
		tables, err := openTables(now)
		switch {
		case errors.Is(err, ErrLayout):
			tables = datapath.Foreign(now.program)
		case err != nil:
			return err
		default:
			defer tables.Close()
		}
		policy, err := storedPolicy(now)
		if err != nil {
			return err
		}
		want(tables)
		next, err := load(&Plan{Policy: policy, Hook: now.site.hook()}, dev, a.direction, tables)
		if err != nil {
			return err
		}
		defer next.Close()
		notes = a.swapNotes(dev, now, tables)
		return a.swap(dev, now, next)
	})
	return notes, err
}

func (a *Attachment) onProgramOf(dev *device, use func(*running) error) error {
	now, err := find(dev, a.direction)
	if err != nil {
		return err
	}
	defer now.program.Close()
	return use(now)
}
