package trial

import (
	"bytes"
	"container/heap"
	"fmt"
	"math"
	"slices"
	"time"
	"unsafe"

	"github.com/weir/weir/internal/capture"
	"github.com/weir/weir/internal/text/figures"
	"github.com/weir/weir/policer"
)

// Dropped is an Observer that writes the packets whose verdict is drop, as they arrived.
// It does so in monitor mode too, where they are the ones that would have been dropped.
type Dropped struct{ Out *capture.Writer }

// Observe implements Observer.
func (d *Dropped) Observe(j *Judged) error {
	if j.Verdict != policer.Drop {
		return nil
	}
	return d.Out.Write(j.Record)
}

// Finish implements Observer.
func (d *Dropped) Finish(*Result) error { return d.Out.Flush() }

// Forwarded is an Observer that writes packets as they leave: marked, and in the order
// of their departure. It holds only the delayed packets that have not left yet.
type Forwarded struct {
	Out *capture.Writer
	// MaxWaitingBytes bounds the memory of the delayed packets. Past it, Observe fails.
	MaxWaitingBytes uint64
	waitingBytes    uint64
	waiting         departures
	marked          capture.Record
	scratch         []byte
}

// Observe implements Observer.
func (f *Forwarded) Observe(j *Judged) error {
	if err := f.release(j.ArrivalNanos); err != nil || !j.Forwarded() {
		return err
	}
	if j.Monitor || j.TOSMask == 0 && j.Delay == 0 {
		return f.Out.Write(j.Record)
	}
	// Other observers must see the packet as it arrived.
	f.scratch = append(f.scratch[:0], j.Data...)
	f.marked = *j.Record
	f.marked.Data = f.scratch
	j.Rewrite(f.marked.Packet)
	if j.Delay == 0 {
		return f.Out.Write(&f.marked)
	}
	held := &departure{record: f.marked, nanos: j.ArrivalNanos + j.Delay.Nanoseconds(), number: j.Number}
	held.record.Data, held.record.Time = bytes.Clone(f.scratch), time.Unix(0, held.nanos)
	f.waitingBytes += held.bytes()
	if f.waitingBytes > f.MaxWaitingBytes {
		return fmt.Errorf("not enough memory: at packet %d, --write holds %s that wait for their departure, in %s; "+
			"shorten the delay (max-delay, or a leaky bucket's burst), or cut the packets short with editcap -s 160",
			j.Number, packets(uint64(len(f.waiting)+1)), figures.Bytes(f.waitingBytes))
	}
	heap.Push(&f.waiting, held)
	return nil
}

// Finish implements Observer.
func (f *Forwarded) Finish(*Result) error {
	if err := f.release(math.MaxInt64); err != nil {
		return err
	}
	return f.Out.Flush()
}

func (f *Forwarded) release(untilNanos int64) error {
	for len(f.waiting) > 0 && f.waiting[0].nanos <= untilNanos {
		next := heap.Pop(&f.waiting).(*departure)
		f.waitingBytes -= next.bytes()
		if err := f.Out.Write(&next.record); err != nil {
			return err
		}
	}
	return nil
}

type departure struct {
	record capture.Record
	nanos  int64
	number uint64
}

func (d *departure) bytes() uint64 { return uint64(unsafe.Sizeof(*d)) + uint64(cap(d.record.Data)) }

// departures is a heap with the next packet to leave on top.
type departures []*departure

func (d departures) Less(i, j int) bool {
	return d[i].nanos < d[j].nanos || d[i].nanos == d[j].nanos && d[i].number < d[j].number
}

func (d departures) Len() int      { return len(d) }
func (d departures) Swap(i, j int) { d[i], d[j] = d[j], d[i] }
func (d *departures) Push(x any)   { *d = append(*d, x.(*departure)) }

func (d *departures) Pop() any {
	last := (*d)[len(*d)-1]
	*d = slices.Delete(*d, len(*d)-1, len(*d))
	return last
}
