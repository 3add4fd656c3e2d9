//go:build linux

package datapath

import (
	"errors"
	"math/rand/v2"

	"github.com/cilium/ebpf"

	"github.com/weir/weir/internal/core/compile"
)

// Bans and a capture belong to the attachment, and not to its policy. Each program takes their maps
// over from the one before, where it finds them by name, and has their code only if there are any.

// attachedConfig is their part of struct config in bpf/types.h.
type attachedConfig struct {
	HasBans, CapturesOneRule      bool
	CaptureVerdicts, CapturedRule uint8
}

func (l *loading) giveAttached() error {
	for _, give := range []func() error{l.giveBans, l.giveCapture, l.giveEvents} {
		if err := give(); err != nil {
			return err
		}
	}
	return nil
}

// wishes are the reasons to replace a program although its policy stays.
type wishes struct {
	bans, noCapture bool
	capture         Selection
}

// Foreign stands in for the Datapath of a program whose tables another release laid out, so that
// Load takes over only its bans, flows on record and penalties. It borrows the program, which may
// be nil, and needs no Close.
func Foreign(program *ebpf.Program) *Datapath {
	return &Datapath{program: program, compiled: compile.Start(compile.NewSeed(rand.Uint64)), hasRegistry: true}
}

// IsForeign reports whether the Datapath has no tables for Load to take over.
func (d *Datapath) IsForeign() bool { return d.index.Limits == 0 }

// findMaps opens a program's maps with these names, or none if there is no program or it lacks one.
func findMaps(program *ebpf.Program, names ...string) (found []*array, err error) {
	if program == nil {
		return nil, nil
	}
	for _, name := range names {
		m, err := findMap(program, name)
		if err != nil {
			if errors.Is(err, errNoMap) {
				err = nil
			}
			return nil, errors.Join(err, closeMaps(found...))
		}
		found = append(found, m)
	}
	return found, nil
}

func closeMaps(maps ...*array) (err error) {
	for _, m := range maps {
		err = errors.Join(err, m.close())
	}
	return err
}

// giveShared makes the program use maps that another handle has open, under their own names.
func (l *loading) giveShared(maps ...*array) error {
	for _, m := range maps {
		info, err := m.Info()
		if err != nil {
			return err
		}
		id, _ := info.ID()
		if _, err := l.give(info.Name, id); err != nil {
			return err
		}
	}
	return nil
}
