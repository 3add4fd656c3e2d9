package loader

import (
	"cmp"
	"context"
	"errors"
	"os"

	"github.com/cilium/ebpf"

	"github.com/weir/weir/internal/errs"
	"github.com/weir/weir/internal/kernel/roster"
	"github.com/weir/weir/internal/kernel/rundir"
)

// A team is the interfaces that are together: those on its roster that run one of its programs.
//
// It has two locks. The policy's makes one writer of all who change it, and is held for long. The
// roster's is held briefly, while an interface joins, leaves or gets another program, so that none
// waits for a policy to load. Locks are taken in this order: an interface's, the policy's, the roster's.
type team struct {
	roster.Team
	roster *roster.Roster
	handle *Attachment
	// generations has the programs that were looked at, and zero for those that are not the team's.
	generations map[ebpf.ProgramID]uint64
}

// A member is one of a team's interfaces, with the program that it runs.
type member struct {
	occupant
	dev        *device
	generation uint64
}

// Keys from here up are those of no interface, since namespaces are numbered from one.
const firstTeamKey = 1 << 62

func policyKey(t roster.Team) int64 { return firstTeamKey | int64(t.Roster)<<1 }
func rosterKey(t roster.Team) int64 { return policyKey(t) | 1 }

// teamOf returns the team of a running program, or the zero Team. An interface that is moved to
// another namespace keeps its program but leaves its team, whose indexes mean nothing there.
func teamOf(now *running) (roster.Team, error) {
	id, foreign, err := anyTeamOf(now)
	if foreign {
		id = roster.Team{}
	}
	return id, err
}

// isStray reports whether a program is, or may be, that of a team in another namespace.
func isStray(now *running) bool {
	_, foreign, err := anyTeamOf(now)
	return foreign || err != nil
}

func anyTeamOf(now *running) (id roster.Team, foreign bool, err error) {
	if id, _, err = roster.TeamOf(now.program); err != nil {
		return id, false, kernelError("read which interfaces are together", err)
	}
	if id.Roster == 0 {
		return id, false, nil
	}
	here, err := rundir.Key(0)
	return id, err == nil && here != id.Namespace, err
}

var errTeamGone = errs.Of(ErrNotAttached, "none of the interfaces that were together has the policy any more")

// openTeam needs the thread to be in the team's namespace, as do the team's methods.
func (a *Attachment) openTeam(id roster.Team) (*team, error) {
	listed, err := id.OpenRoster()
	if errors.Is(err, os.ErrNotExist) {
		return nil, errTeamGone
	}
	if err != nil {
		return nil, kernelError("read which interfaces are together", err)
	}
	return &team{id, listed, a, map[ebpf.ProgramID]uint64{}}, nil
}

func (t *team) close() { _ = t.roster.Close() }

// member returns nil for an interface that is gone, or does not run a program of the team.
func (t *team) member(index int) (*member, error) {
	return retry(func() (*member, error) {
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
				return &member{o, dev, generation}, err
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
	owner, generation, err := roster.TeamOf(program)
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
func (t *team) anyone(preferred int) (*member, error) {
	if m, err := t.member(preferred); m != nil || err != nil {
		return m, err
	}
	indexes, err := t.roster.Indexes()
	for _, index := range indexes {
		if m, err := t.member(index); m != nil || err != nil {
			return m, err
		}
	}
	return nil, cmp.Or(err, errTeamGone)
}

// survey returns the team's interfaces by index, and the indexes that are listed in vain.
func (t *team) survey() (all []member, gone []int, err error) {
	indexes, err := t.roster.Indexes()
	for _, index := range indexes {
		switch m, err := t.member(index); {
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
// in the status is stored, also after an error.
func (t *team) withRoster(f func(*roster.Status) error) error {
	lock, err := t.handle.lockKey(context.Background(), rosterKey(t.Team))
	if err != nil {
		return err
	}
	defer lock.Close()
	status, err := t.roster.Status()
	if err != nil {
		return kernelError("read which interfaces are together", err)
	}
	if status.Swapping {
		if _, err := t.settle(); err != nil {
			return err
		}
		status.Swapping = false
	}
	err = f(&status)
	return cmp.Or(err, t.roster.SetStatus(status))
}
