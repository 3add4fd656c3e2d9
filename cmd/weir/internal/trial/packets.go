package trial

import (
	"bytes"
	"container/heap"
	"math"
	"time"

	"github.com/weir/weir/internal/capture"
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
	Out     *capture.Writer
	waiting departures
	marked  capture.Record
	scratch []byte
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
		if err := f.Out.Write(&heap.Pop(&f.waiting).(*departure).record); err != nil {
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
	*d = (*d)[:len(*d)-1]
	return last
}
