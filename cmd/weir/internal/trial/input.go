package trial

import (
	"fmt"
	"time"

	"github.com/weir/weir/internal/text/figures"
)

// inputFacts gathers what is odd about a capture and could skew the result.
type inputFacts struct {
	firstNanos, latestNanos int64
	judged, leftOut         uint64
	untimed, late, oversize uint64
	latestByNanos           int64
}

// harmlessLateness is the disorder that capturing on several CPUs brings.
const harmlessLateness = 10 * time.Millisecond

// add returns the time at which the engine took the packet.
func (f *inputFacts) add(j *Judged) (arrivalNanos int64) {
	nanos := j.Time.UnixNano()
	if f.judged++; f.judged == 1 {
		f.firstNanos = nanos
	}
	if nanos >= f.latestNanos {
		f.latestNanos = nanos
	} else {
		f.late++
		f.latestByNanos = max(f.latestByNanos, f.latestNanos-nanos)
	}
	if j.Untimed {
		f.untimed++
	}
	if j.MTU == 0 && j.Size.Bytes > usualMTU {
		f.oversize++
	}
	return f.latestNanos
}

func (f *inputFacts) notes() (notes []string) {
	packets := func(n uint64) string { return figures.Counted(n, "packet") }
	if f.judged == 0 && f.leftOut > 0 {
		notes = append(notes, "--only-src and --only-dst left out all of "+packets(f.leftOut)+"; check the addresses")
	}
	if f.untimed > 0 {
		notes = append(notes, packets(f.untimed)+" had no usable timestamp and took that of the packet before")
	}
	if by := time.Duration(f.latestByNanos); by > harmlessLateness {
		notes = append(notes, fmt.Sprintf("%s came out of time order, by up to %s, and counted as arriving at the latest time seen; "+
			"reordercap sorts a capture", packets(f.late), span(by)))
	}
	if f.oversize > 0 {
		notes = append(notes, fmt.Sprintf("%s of over %d bytes counted as one each; if offloads (GRO, TSO) merged them, "+
			"--mtu %[2]d counts their segments", packets(f.oversize), usualMTU))
	}
	return notes
}

// span writes a length of time with no more digits than help.
func span(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d >= 3*day:
		return figures.Counted(uint64(d/day), "day")
	case d >= time.Minute:
		return d.Round(time.Second).String()
	case d >= time.Millisecond:
		return d.Round(time.Millisecond).String()
	}
	return d.String()
}
