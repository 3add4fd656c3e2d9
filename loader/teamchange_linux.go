package loader

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/cilium/ebpf"

	"github.com/weir/weir/internal/kernel/roster"
	"github.com/weir/weir/internal/kernel/rundir"
)

// settle brings the roster up to date, and gives the latest program to the interfaces that a killed
// writer did not reach. The caller has the roster's lock.
func (t *team) settle() ([]member, error) {
	all, gone, err := t.survey()
	if err != nil {
		return nil, err
	}
	for _, index := range gone {
		t.roster.Remove(index)
	}
	latest := slices.MaxFunc(all, func(a, b member) int { return cmp.Compare(a.generation, b.generation) })
	for i, m := range all {
		if err := t.roster.Add(m.dev.index, m.dev.name); err != nil {
			return nil, err
		}
		if m.id == latest.id {
			continue
		}
		if err := m.trade(latest.id); err != nil {
			return nil, fmt.Errorf("an interrupted change cannot be finished on %s: %w; detach that interface", m.dev.name, err)
		}
		all[i].id, all[i].generation = latest.id, latest.generation
	}
	return all, nil
}

func (m member) trade(id ebpf.ProgramID) error {
	old, err := openProgram(m.id)
	if err != nil {
		return err
	}
	defer old.Close()
	next, err := openProgram(id)
	if err != nil {
		return err
	}
	defer next.Close()
	return m.replace(old, next)
}

// replace has nothing to do on an interface that has gone meanwhile.
func (m member) replace(old, next *ebpf.Program) error {
	err := m.site.replace(old, next)
	if err != nil {
		if _, missing := readDevice(m.dev.index); errors.Is(missing, ErrNoInterface) {
			return nil
		}
	}
	return err
}

// A teamSite is the site of one interface of a team, where replacing the program replaces it on all.
type teamSite struct {
	site
	team *team
}

// find returns the team's program to the writer who has the policy's lock.
func (t *team) find() (*running, error) {
	m, err := t.anyone(t.handle.index)
	if err != nil {
		return nil, err
	}
	program, err := openProgram(m.id)
	if err != nil {
		return nil, err
	}
	return &running{occupant{teamSite{m.site, t}, m.id}, program}, nil
}

// replace goes from interface to interface, so each packet meets the old program or the new one. If
// one refuses, those before it get the old one back.
func (s teamSite) replace(old, next *ebpf.Program) error {
	return s.team.withRoster(func(status *roster.Status) error {
		all, err := s.team.settle()
		if err != nil {
			return err
		}
		if err := s.team.Adopt(next, all[0].generation+1); err != nil {
			return err
		}
		status.Generation = max(status.Generation, all[0].generation+1)
		swapping := *status
		swapping.Swapping = true
		if err := s.team.roster.SetStatus(swapping); err != nil {
			return err
		}
		for i, m := range all {
			if err := m.replace(old, next); err != nil {
				for _, done := range all[:i] {
					status.Swapping = done.replace(next, old) != nil || status.Swapping
				}
				return fmt.Errorf("%s: %w", m.dev.name, err)
			}
		}
		return nil
	})
}

// repair is settle for a reader, who waits for nobody and reads on if it fails: the next writer will
// try again, and report the cause.
func (t *team) repair() {
	lock, err := rundir.System.Lock(rosterKey(t.Team), func(string) error { return ErrBusy })
	if err != nil {
		return
	}
	defer lock.Close()
	if _, err := t.settle(); err != nil {
		return
	}
	if status, err := t.roster.Status(); err == nil {
		status.Swapping = false
		_ = t.roster.SetStatus(status)
	}
}

func (t *team) repairIfInterrupted() {
	if status, err := t.roster.Status(); err == nil && status.Swapping {
		t.repair()
	}
}
