//go:build linux

package datapath

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/core/compile"
	"github.com/weir/weir/internal/packet"
	"github.com/weir/weir/policer"
)

// ErrNoBans says that a program has no list of bans, since none was ever made.
var ErrNoBans = errors.New("the program has no list of bans")

// Bans is a handle on a program's list of bans. Only one process at a time may change it.
type Bans struct {
	ends, filterMap *array
	filter          *banFilter
	clock           func() compile.Clock
}

// OpenBans returns the list of a program of any layout, or ErrNoBans.
func OpenBans(program *ebpf.Program) (*Bans, error) {
	maps, err := findMaps(program, bansMap, banFilterMap)
	if err != nil {
		return nil, err
	}
	if maps == nil {
		return nil, ErrNoBans
	}
	b := &Bans{ends: maps[0], filterMap: maps[1], clock: kernelClock}
	memory, err := b.filterMap.bytes(unix.PROT_READ | unix.PROT_WRITE)
	if err == nil && valuesIn[uint64](memory)[0] != banForm {
		err = errors.New("a later release of weir stored the bans in a form that this one cannot read: use that release, or detach first")
	}
	if err != nil {
		return nil, errors.Join(err, b.Close())
	}
	b.filter = &valuesIn[banFilter](memory)[0]
	return b, nil
}

// Revision returns a number that no other list has, and one that differs after every change.
func (b *Bans) Revision() (list, changes uint64) {
	// The seed is random, but must stay a secret.
	hash := sha256.Sum256(binary.LittleEndian.AppendUint64(nil, b.filter.Seed))
	return binary.LittleEndian.Uint64(hash[:]) | 1, uint64(b.filter.Changes)
}

// countChange counts at the start too, for the sake of a writer who is killed before the end.
func (b *Bans) countChange() (end func()) {
	b.filter.Changes++
	return func() { b.filter.Changes++ }
}

// Close releases the handle.
func (b *Bans) Close() error { return closeMaps(b.ends, b.filterMap) }

// WantBans has the program that takes over from this one start a list of bans, if there is none.
func (d *Datapath) WantBans() { d.wanted.bans = true }

func (l *loading) giveBans() error {
	bans, err := OpenBans(l.previous.program)
	switch {
	case err == nil:
		l.attached.HasBans = true
		return errors.Join(l.giveShared(bans.ends, bans.filterMap), bans.Close())
	case !errors.Is(err, ErrNoBans):
		return err
	case !l.previous.wanted.bans:
		return nil
	}
	l.attached.HasBans = true
	if _, err := l.giveNew(bansMap, policer.MaxBans); err != nil {
		return err
	}
	filter, err := l.giveNew(banFilterMap, 1)
	if err != nil {
		return err
	}
	return filter.Put(uint32(0), bytesOf([]banFilter{{Version: banForm, Seed: rand.Uint64()}}))
}

// end returns the zero value if there is no such ban.
func (b *Bans) end(key compile.BanKey) (end banEnd, err error) {
	if !b.filter.mayHold(key) {
		return end, nil
	}
	if err := b.ends.Lookup(&key, &end); err != nil && !errors.Is(err, ebpf.ErrKeyNotExist) {
		return end, err
	}
	return end, nil
}

// Add makes valid bans, or none if there is no room for all. Of two ends, the later holds.
func (b *Bans) Add(bans []policer.Ban) error {
	commit, err := b.Plan(bans)
	if err != nil {
		return err
	}
	return commit()
}

// Plan makes room for valid bans, or fails if there is none, and returns the function that adds them.
func (b *Bans) Plan(bans []policer.Ban) (commit func() error, err error) {
	clock := b.clock()
	wanted := make(map[compile.BanKey]banEnd, len(bans))
	for _, ban := range bans {
		key, end := compile.KeyOfBan(ban), banEnd{clock.EndOfBan(ban), ban.Until.UnixMicro()}
		if end.Nanos > max(wanted[key].Nanos, clock.NowNanos) {
			wanted[key] = end
		}
	}
	if len(wanted) < int(b.filter.ChangesLeft) {
		update, err := b.extensions(wanted)
		if !errors.Is(err, compile.ErrBansFull) || b.filter.FirstEndNanos > clock.NowNanos {
			return func() error { return b.write(update) }, err
		}
	}
	if err := b.sweep(); err != nil {
		return nil, err
	}
	update, err := b.extensions(wanted)
	return func() error {
		if err := b.write(update); err != nil {
			return err
		}
		// Counting from here keeps the one ban after a long list from paying for a sweep of them all.
		b.filter.ChangesLeft = b.filter.Count + 1
		return nil
	}, err
}

// A banUpdate is ends to write, and the number of keys that there will then be.
type banUpdate struct {
	keys  []compile.BanKey
	ends  []banEnd
	count uint32
}

// extensions returns the bans that are new, or end later than they did.
func (b *Bans) extensions(wanted map[compile.BanKey]banEnd) (banUpdate, error) {
	u := banUpdate{make([]compile.BanKey, 0, len(wanted)), make([]banEnd, 0, len(wanted)), b.filter.Count}
	for key, end := range wanted {
		old, err := b.end(key)
		if err != nil {
			return u, err
		}
		if old.Nanos == 0 {
			u.count++
		}
		if u.count > policer.MaxBans {
			return u, compile.ErrBansFull
		}
		if end.Nanos > old.Nanos {
			u.keys, u.ends = append(u.keys, key), append(u.ends, end)
		}
	}
	return u, nil
}

func (b *Bans) write(u banUpdate) error {
	if len(u.keys) == 0 {
		return nil
	}
	defer b.countChange()()
	left := b.filter.ChangesLeft
	b.filter.ChangesLeft = 0
	for i, key := range u.keys {
		b.filter.add(key, u.ends[i])
	}
	if done, err := b.ends.BatchUpdate(u.keys, u.ends, nil); err != nil {
		return fmt.Errorf("the kernel took only %d of %d bans: %w", done, len(u.keys), err)
	}
	b.filter.Count, b.filter.ChangesLeft = u.count, left-min(left, uint32(len(u.keys)))
	return nil
}

// Replace removes the bans of some prefixes, but for those of them that stay, which get exactly these ends.
func (b *Bans) Replace(old, staying []policer.Ban) error {
	clock, u := b.clock(), banUpdate{count: b.filter.Count}
	stays := make(map[compile.BanKey]bool, len(staying))
	for _, ban := range staying {
		key := compile.KeyOfBan(ban)
		stays[key] = true
		end, err := b.end(key)
		if err != nil {
			return err
		}
		if end.Nanos != 0 {
			u.keys, u.ends = append(u.keys, key), append(u.ends, banEnd{clock.EndOfBan(ban), ban.Until.UnixMicro()})
		}
	}
	if err := b.write(u); err != nil {
		return err
	}
	gone := slices.DeleteFunc(slices.Clone(old), func(ban policer.Ban) bool { return stays[compile.KeyOfBan(ban)] })
	if len(gone) > 0 {
		if err := b.Remove(gone); err != nil {
			return err
		}
	}
	if len(u.keys) == len(staying) {
		return nil
	}
	return b.Add(staying)
}

// Remove ends the bans with the prefixes and sides of these valid ones.
func (b *Bans) Remove(bans []policer.Ban) error {
	defer b.countChange()()
	left := b.filter.ChangesLeft
	b.filter.ChangesLeft = 0
	for _, ban := range bans {
		key := compile.KeyOfBan(ban)
		if !b.filter.mayHold(key) {
			continue
		}
		if err := b.ends.Delete(&key); err == nil {
			b.filter.Count, left = b.filter.Count-1, max(left, 1)-1
		} else if !errors.Is(err, ebpf.ErrKeyNotExist) {
			return err
		}
	}
	if left <= 1 || b.filter.Count == 0 {
		return b.sweep()
	}
	b.filter.ChangesLeft = left
	return nil
}

// sweep removes the bans that have ended, and their traces in the filter. It reads the whole list,
// so the next is due only after as many changes as there are bans.
func (b *Bans) sweep() error {
	b.filter.ChangesLeft = 0
	exact, nowNanos := &banFilter{Seed: b.filter.Seed, FirstEndNanos: compile.Never}, b.clock().NowNanos
	var ended []compile.BanKey
	err := b.each(func(key compile.BanKey, end banEnd) {
		if end.Nanos <= nowNanos {
			ended = append(ended, key)
		} else {
			exact.add(key, end)
			exact.Count++
		}
	})
	if err == nil && len(ended) > 0 {
		_, err = b.ends.BatchDelete(ended, nil)
	}
	if err != nil {
		return err
	}
	b.filter.narrowTo(exact)
	b.filter.Count, b.filter.ChangesLeft = exact.Count, exact.Count+1
	return nil
}

// each reads by batches, which never repeat a key while another process changes the map.
func (b *Bans) each(visit func(compile.BanKey, banEnd)) error {
	const batch = 4096
	keys, ends := make([]compile.BanKey, batch), make([]banEnd, batch)
	for cursor := new(ebpf.MapBatchCursor); ; {
		n, err := b.ends.BatchLookup(cursor, keys, ends, nil)
		isLast := errors.Is(err, ebpf.ErrKeyNotExist)
		if err != nil && !isLast {
			return err
		}
		for i := range n {
			visit(keys[i], ends[i])
		}
		if isLast {
			return nil
		}
	}
}

// All returns the bans that have not ended, in no order.
func (b *Bans) All() ([]policer.Ban, error) {
	clock, bans := b.clock(), make([]policer.Ban, 0, min(b.filter.Count, policer.MaxBans))
	err := b.each(func(key compile.BanKey, end banEnd) {
		if end.Nanos > clock.NowNanos {
			bans = append(bans, end.of(key, clock))
		}
	})
	return bans, err
}

// Covering returns the bans that have not ended and whose prefix holds the address, in no order.
func (b *Bans) Covering(addr netip.Addr) (bans []policer.Ban, err error) {
	clock := b.clock()
	address, family := packet.AddressOf(addr.Unmap())
	for _, shape := range b.filter.shapes(int(family)) {
		key := compile.BanShape(shape).Key(address, address)
		end, err := b.end(key)
		if err != nil {
			return nil, err
		}
		if end.Nanos > clock.NowNanos {
			bans = append(bans, end.of(key, clock))
		}
	}
	return bans, nil
}

// Ban is Add on the runner's list.
func (r *Runner) Ban(bans ...policer.Ban) error {
	return r.withBans(func(list *Bans) error { return list.Add(bans) })
}

// Unban is Remove on the runner's list.
func (r *Runner) Unban(bans ...policer.Ban) error {
	return r.withBans(func(list *Bans) error { return list.Remove(bans) })
}

// withBans calls change with the runner's list, which the first call starts.
func (r *Runner) withBans(change func(*Bans) error) error {
	return r.locked(func() error {
		bans, err := OpenBans(r.running.program)
		if errors.Is(err, ErrNoBans) {
			r.running.WantBans()
			if err = r.run(r.policy, r.running); err == nil {
				bans, err = OpenBans(r.running.program)
			}
		}
		if err != nil {
			return err
		}
		bans.clock = r.running.clock
		return errors.Join(change(bans), bans.Close())
	})
}
