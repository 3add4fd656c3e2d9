package loader

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/cilium/ebpf"

	"github.com/weir/weir/internal/kernel/datapath"
	"github.com/weir/weir/internal/kernel/rundir"
)

// A team is the interfaces that are together: those on its roster that run one of its programs.
//
// It has two locks. The policy's makes one writer of all who change it, and is held for long. The
// roster's is held briefly, while an interface joins, leaves or gets another program, so that none
// waits for a policy to load. Locks are taken in this order: an interface's, the policy's, the roster's.
type team struct {
	datapath.Team
	roster *datapath.Roster
	handle *Attachment
	// generations has the programs that were looked at, and zero for those that are not the team's.
	generations map[ebpf.ProgramID]uint64
}

// A teammate is one of a team's interfaces, with the program that it runs.
type teammate struct {
	occupant
	dev        *device
	generation uint64
}

// Keys from here up are those of no interface, since namespaces are numbered from one.
const firstTeamKey = 1 << 62

func policyKey(t datapath.Team) int64 { return firstTeamKey | int64(t.Roster)<<1 }
func rosterKey(t datapath.Team) int64 { return policyKey(t) | 1 }

// teamOf returns the team of a running program, or the zero Team. An interface that is moved to
// another namespace keeps its program but leaves its team, whose indexes mean nothing there.
func teamOf(now *running) (datapath.Team, error) {
	id, foreign, err := anyTeamOf(now)
	if foreign {
		id = datapath.Team{}
	}
	return id, err
}

func anyTeamOf(now *running) (id datapath.Team, foreign bool, err error) {
	if id, _, err = datapath.TeamOf(now.program); err != nil {
		return id, false, kernelError("read which interfaces are together", err)
	}
	if id.Roster == 0 {
		return id, false, nil
	}
	here, err := rundir.Key(0)
	return id, err == nil && here != id.Namespace, err
}

var errTeamGone = errorOf(ErrNotAttached, "none of the interfaces that were together has the policy any more")

// openTeam needs the thread to be in the team's namespace, as do the team's methods.
func (a *Attachment) openTeam(id datapath.Team) (*team, error) {
	roster, err := id.OpenRoster()
	if errors.Is(err, os.ErrNotExist) {
		return nil, errTeamGone
	}
	if err != nil {
		return nil, kernelError("read which interfaces are together", err)
	}
	return &team{id, roster, a, map[ebpf.ProgramID]uint64{}}, nil
}

func (t *team) close() { _ = t.roster.Close() }

// teammate returns nil for an interface that is gone, or does not run a program of the team.
func (t *team) teammate(index int) (*teammate, error) {
	return retry(func() (*teammate, error) {
		dev, err := readDevice(index)
		if errors.Is(err, ErrNoInterface) {
			return nil, nil
		}
		if err != nil {
			return nil, err
		}
		occupants, err := occupantsOf(dev, t.handle.direction)
		for _, o := range occupants {
			if generation, err := t.generationOf(o.id); generation != 0 || err != nil {
				return &teammate{o, dev, generation}, err
			}
		}
		return nil, err
	})
}

func (t *team) generationOf(id ebpf.ProgramID) (uint64, error) {
	if generation, known := t.generations[id]; known {
		return generation, nil
	}
	program, err := openProgram(id)
	if err != nil {
		return 0, err
	}
	defer program.Close()
	owner, generation, err := datapath.TeamOf(program)
	if err != nil {
		return 0, kernelError("read a program", err)
	}
	if owner != t.Team {
		generation = 0
	}
	t.generations[id] = generation
	return generation, nil
}

// anyone returns the interface with that index if it is of the team, and otherwise the first that is.
func (t *team) anyone(preferred int) (*teammate, error) {
	if m, err := t.teammate(preferred); m != nil || err != nil {
		return m, err
	}
	indexes, err := t.roster.Indexes()
	for _, index := range indexes {
		if m, err := t.teammate(index); m != nil || err != nil {
			return m, err
		}
	}
	return nil, cmp.Or(err, errTeamGone)
}

// survey returns the team's interfaces by index, and the indexes that are listed in vain.
func (t *team) survey() (all []teammate, gone []int, err error) {
	indexes, err := t.roster.Indexes()
	for _, index := range indexes {
		switch m, err := t.teammate(index); {
		case err != nil:
			return nil, nil, err
		case m == nil:
			gone = append(gone, index)
		default:
			all = append(all, *m)
		}
	}
	if all == nil {
		err = cmp.Or(err, errTeamGone)
	}
	return all, gone, err
}

// withRoster runs f under the roster's lock, once all of the team run one program. What f leaves
// in the notice is posted, also after an error.
func (t *team) withRoster(f func(*datapath.Notice) error) error {
	lock, err := t.handle.lockKey(rosterKey(t.Team))
	if err != nil {
		return err
	}
	defer lock.Close()
	notice, err := t.roster.Notice()
	if err != nil {
		return kernelError("read which interfaces are together", err)
	}
	if notice.Spreading {
		if _, err := t.settle(); err != nil {
			return err
		}
		notice.Spreading = false
	}
	err = f(&notice)
	return cmp.Or(err, t.roster.Post(notice))
}

// settle brings the roster up to date, and gives the latest program to the interfaces that a killed
// writer did not reach. The caller has the roster's lock.
func (t *team) settle() ([]teammate, error) {
	all, gone, err := t.survey()
	if err != nil {
		return nil, err
	}
	for _, index := range gone {
		t.roster.Strike(index)
	}
	latest := slices.MaxFunc(all, func(a, b teammate) int { return cmp.Compare(a.generation, b.generation) })
	for i, m := range all {
		if err := t.roster.List(m.dev.index, m.dev.name); err != nil {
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

func (m teammate) trade(id ebpf.ProgramID) error {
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
func (m teammate) replace(old, next *ebpf.Program) error {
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
	return s.team.withRoster(func(notice *datapath.Notice) error {
		all, err := s.team.settle()
		if err != nil {
			return err
		}
		if err := s.team.Adopt(next, all[0].generation+1); err != nil {
			return err
		}
		notice.Generation = max(notice.Generation, all[0].generation+1)
		spreading := *notice
		spreading.Spreading = true
		if err := s.team.roster.Post(spreading); err != nil {
			return err
		}
		for i, m := range all {
			if err := m.replace(old, next); err != nil {
				for _, done := range all[:i] {
					notice.Spreading = done.replace(next, old) != nil || notice.Spreading
				}
				return fmt.Errorf("%s: %w", m.dev.name, err)
			}
		}
		return nil
	})
}

// mend is settle for a reader, who waits for nobody and reads on if it fails: the next writer will
// try again, and report the cause.
func (t *team) mend() {
	lock, err := rundir.System.Lock(rosterKey(t.Team), func(string) error { return ErrBusy })
	if err != nil {
		return
	}
	defer lock.Close()
	if _, err := t.settle(); err != nil {
		return
	}
	if notice, err := t.roster.Notice(); err == nil {
		notice.Spreading = false
		_ = t.roster.Post(notice)
	}
}

func (t *team) mendIfSpreading() {
	if notice, err := t.roster.Notice(); err == nil && notice.Spreading {
		t.mend()
	}
}
