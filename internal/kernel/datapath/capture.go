//go:build linux

package datapath

import (
	"errors"
	"os"
	"slices"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"

	"github.com/weir/weir/policer"
)

// The maps that all programs of one capture share.
const (
	captureMap = "weir_capture"
	samplerMap = "weir_sampler"
	samplesMap = "weir_samples"
)

// renewalLasts is how long a capture, or the telling of events, goes on after its last renewal.
const renewalLasts = 5 * time.Second

// These have the layouts of their namesakes in bpf/capture.h and bpf/sampling.h.
type (
	ruleName [128]byte
	capture  struct {
		DeadlineNanos, RestAtNanos, GapNanos, BurstNanos uint64
		Rule                                             ruleName
		Verdicts                                         uint8
	}
	sample struct {
		AtNanos                   uint64
		FrameBytes, Segments, Tag uint32
		Verdict                   policer.Verdict
		Banned, Monitor           bool
		Rule                      ruleName
	}
)

// Misses counts the packets that a capture should have had. It is the start of struct sampler.
type Misses struct{ OverRate, Overflowed uint64 }

func nameOf(rule string) (name ruleName) {
	copy(name[:], rule)
	return name
}

// A Selection says which packets a capture takes.
type Selection struct {
	// Verdicts has a bit for each verdict.
	Verdicts uint8
	// Rule is empty for any.
	Rule      string
	PerSecond int
}

// WantCapture has the program that takes over from this one start a new capture. It is for
// the caller to begin.
func (d *Datapath) WantCapture(s Selection) { d.wanted.capture = s }

// WantNoCapture has the program that takes over from this one serve none.
func (d *Datapath) WantNoCapture() { d.wanted.noCapture = true }

func (l *loading) giveCapture() error {
	var state *capture
	var shared []*array
	switch s := l.previous.wanted.capture; {
	case s != Selection{}:
		const burst = 100 * time.Millisecond
		state = &capture{GapNanos: uint64(time.Second) / uint64(s.PerSecond), BurstNanos: uint64(burst), Rule: nameOf(s.Rule), Verdicts: s.Verdicts}
		m, err := l.giveNew(captureMap, 1)
		if err == nil {
			_, err = l.giveNew(samplesMap, int(l.spec.Maps[samplesMap].MaxEntries))
		}
		if err == nil {
			err = m.Put(uint32(0), bytesOf([]capture{*state}))
		}
		if err != nil {
			return err
		}
	case l.previous.wanted.noCapture || l.previous.index.Build != build():
		// The maps of a capture are not promised to another release.
		return nil
	default:
		running, err := OpenCapture(l.previous.program)
		if running == nil {
			return err
		}
		defer running.Close()
		if running.DeadlineNanos() <= l.clock().NowNanos {
			return nil
		}
		state, shared = running.state, running.maps
	}
	rule := slices.IndexFunc(l.compiled.Names, func(name string) bool { return nameOf(name) == state.Rule })
	if rule < 0 && state.Rule != (ruleName{}) {
		// The rule has gone, and the capture ends with it.
		return nil
	}
	if err := l.giveShared(shared...); err != nil {
		return err
	}
	l.attached.CaptureVerdicts, l.attached.CapturesOneRule, l.attached.CapturedRule = state.Verdicts, rule >= 0, uint8(max(rule, 0))
	return l.giveRuleNames()
}

// giveRuleNames serves both a capture and the events.
func (l *loading) giveRuleNames() error {
	const namesMap = "weir_rule_names"
	if l.given[namesMap] != nil {
		return nil
	}
	names := make([]ruleName, len(l.compiled.Names))
	for i, name := range l.compiled.Names {
		names[i] = nameOf(name)
	}
	return l.giveFrozen(namesMap, bytesOf(names))
}

// A Capture is a handle on the maps through which programs hand packets to a process.
type Capture struct {
	maps              []*array
	samplers, samples *array
	state             *capture
	reader            *ringbuf.Reader
	record            ringbuf.Record
	unixOffsetNanos   int64
}

// OpenCapture returns nil if the program serves none.
func OpenCapture(program *ebpf.Program) (*Capture, error) {
	maps, err := findMaps(program, captureMap, samplerMap, samplesMap)
	if maps == nil {
		return nil, err
	}
	memory, err := maps[0].bytes(unix.PROT_READ | unix.PROT_WRITE)
	if err == nil && len(memory) != int(unsafe.Sizeof(capture{})) {
		err = ErrLayout
	}
	if err != nil {
		return nil, errors.Join(err, closeMaps(maps...))
	}
	return &Capture{maps: maps, samplers: maps[1], samples: maps[2], state: &valuesIn[capture](memory)[0]}, nil
}

// Close releases the handle.
func (c *Capture) Close() (err error) {
	if c.reader != nil {
		err = c.reader.Close()
	}
	return errors.Join(err, closeMaps(c.maps...))
}

// ID tells one capture from another.
func (c *Capture) ID() (ebpf.MapID, error) {
	info, err := c.samples.Info()
	if err != nil {
		return 0, err
	}
	id, _ := info.ID()
	return id, nil
}

// DeadlineNanos is on the program's clock. It is zero once a packet has found it past.
func (c *Capture) DeadlineNanos() uint64 { return atomic.LoadUint64(&c.state.DeadlineNanos) }

// SinceRenewal returns how long ago the capture was renewed, or more than renewalLasts if it has ended.
func (c *Capture) SinceRenewal() time.Duration {
	if until := c.DeadlineNanos(); until != 0 {
		return renewalLasts + time.Duration(kernelClock().NowNanos-until)
	}
	return 2 * renewalLasts
}

// Begin sets the first deadline, and makes this handle the capture's reader.
func (c *Capture) Begin() (err error) {
	if c.reader, err = ringbuf.NewReader(c.samples.Map); err != nil {
		return err
	}
	c.reader.SetDeadline(time.Unix(0, 1))
	c.unixOffsetNanos = kernelClock().UnixOffsetNanos
	atomic.StoreUint64(&c.state.DeadlineNanos, kernelClock().NowNanos+uint64(renewalLasts))
	return nil
}

// Renew reports false if the deadline had passed, so that packets may have gone uncounted.
// It may be called beside Next.
func (c *Capture) Renew() bool {
	until, nowNanos := c.DeadlineNanos(), kernelClock().NowNanos
	return until > nowNanos && atomic.CompareAndSwapUint64(&c.state.DeadlineNanos, until, nowNanos+uint64(renewalLasts))
}

// End stops the copying.
func (c *Capture) End() { atomic.StoreUint64(&c.state.DeadlineNanos, 0) }

// A Sample is a packet as it came to the program, with the program's decision.
type Sample struct {
	Time time.Time
	// Frame may be cut short of FrameBytes.
	Frame                []byte
	FrameBytes, Segments int
	// Tag holds the four bytes of a VLAN tag that the driver took off, or zero.
	Tag             uint32
	Rule            string
	Verdict         policer.Verdict
	Banned, Monitor bool
}

// Next returns the oldest sample, which is good until the next call, or false if none waits.
func (c *Capture) Next() (s Sample, ok bool, err error) {
	if err := c.reader.ReadInto(&c.record); errors.Is(err, os.ErrDeadlineExceeded) {
		return s, false, nil
	} else if err != nil {
		return s, false, err
	}
	taken := &valuesIn[sample](c.record.RawSample)[0]
	return Sample{
		Time:  time.Unix(0, int64(taken.AtNanos)+c.unixOffsetNanos),
		Frame: c.record.RawSample[unsafe.Sizeof(*taken):], FrameBytes: int(taken.FrameBytes), Segments: int(taken.Segments),
		Tag: taken.Tag, Rule: unix.ByteSliceToString(taken.Rule[:]), Verdict: taken.Verdict, Banned: taken.Banned, Monitor: taken.Monitor,
	}, true, nil
}

// Misses adds up those of all CPUs.
func (c *Capture) Misses() (sum Misses, err error) {
	var samplers [][]byte
	err = c.samplers.Lookup(uint32(0), &samplers)
	for _, sampler := range samplers {
		misses := valuesIn[Misses](sampler)[0]
		sum.OverRate, sum.Overflowed = sum.OverRate+misses.OverRate, sum.Overflowed+misses.Overflowed
	}
	return sum, err
}
