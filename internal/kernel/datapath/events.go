//go:build linux

package datapath

import (
	"errors"
	"sync/atomic"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// eventsMap is where programs and writers leave events for listeners. Each program takes it over from
// the one before. It holds across releases, apart from layout, for as long as its version does.
const (
	eventsMap     = "weir_events"
	eventsVersion = 1
)

// These have the layouts of their namesakes in bpf/events.h.
type (
	penaltySlot struct {
		Number, AtNanos, UntilNanos uint64
		Key                         [5]uint64
		Account                     uint32
		Fields, KeyKind             uint8
		PrefixBits                  [2]uint8
		Rule                        ruleName
	}
	missCounter struct {
		Penalties uint64
		Unused    [7]uint64
	}
	events struct {
		Version, DeadlineNanos, RestAtNanos, Penalties uint64
		NoticesBegun, NoticesEnd                       uint64
		Unused                                         [2]uint64
		Missed                                         [64]missCounter
		Slots                                          [penaltySlots]penaltySlot
		Notices                                        [noticeBytes]byte
	}
)

const penaltySlots = 128

// ErrNoEvents means that a program has no events that this release can read.
var ErrNoEvents = errors.New("another release of weir loaded the program, and this one cannot follow its events")

// Events is a handle on an attachment's events.
type Events struct {
	m     *array
	state *events
	// ID is the same for all of an attachment's programs, and for no other attachment's.
	ID ebpf.MapID
}

// OpenEvents returns those of a program, which may be nil, or ErrNoEvents.
func OpenEvents(program *ebpf.Program) (*Events, error) {
	found, err := findMaps(program, eventsMap)
	if err != nil {
		return nil, err
	}
	if found == nil {
		return nil, ErrNoEvents
	}
	m := found[0]
	info, errInfo := m.Info()
	memory, errMemory := m.bytes(unix.PROT_READ | unix.PROT_WRITE)
	if err := errors.Join(errInfo, errMemory); err != nil {
		return nil, errors.Join(err, m.close())
	}
	if len(memory) != int(unsafe.Sizeof(events{})) || valuesIn[events](memory)[0].Version != eventsVersion {
		return nil, errors.Join(ErrNoEvents, m.close())
	}
	id, _ := info.ID()
	return &Events{m: m, state: &valuesIn[events](memory)[0], ID: id}, nil
}

// Close releases the handle.
func (e *Events) Close() error { return e.m.close() }

// HasListeners also says yes for a few seconds after the last has gone.
func (e *Events) HasListeners() bool {
	return atomic.LoadUint64(&e.state.DeadlineNanos) > kernelClock().NowNanos
}

// giveEvents gives every program the map, so that starting to listen never has to replace one.
func (l *loading) giveEvents() error {
	running, err := OpenEvents(l.previous.program)
	switch {
	case errors.Is(err, ErrNoEvents):
		err = l.giveNewEvents()
	case err == nil:
		err = errors.Join(l.giveShared(running.m), running.Close())
	}
	if err != nil {
		return err
	}
	for i := range l.compiled.Rules {
		if l.compiled.Rules[i].Penalty.Nanos != 0 {
			return l.giveRuleNames()
		}
	}
	return nil
}

func (l *loading) giveNewEvents() error {
	m, err := l.giveNew(eventsMap, 1)
	if err != nil {
		return err
	}
	return m.Put(uint32(0), bytesOf([]events{{Version: eventsVersion}}))
}
