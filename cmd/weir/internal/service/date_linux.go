package service

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/kernel/datapath"
	"github.com/weir/weir/loader"
	"github.com/weir/weir/policer"
)

// minDateStep is the least step of the date that is worth loading a program for.
const minDateStep = 500 * time.Millisecond

// A dateWatch says when the date has been set, or the machine has woken from sleep.
type dateWatch struct {
	timer   *os.File
	stepped chan struct{}
}

// watchDate sets a timer that never expires, and that the kernel cancels at each step of the date.
func watchDate() (*dateWatch, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_REALTIME, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("watch the date: %w", err)
	}
	never := unix.ItimerSpec{Value: unix.NsecToTimespec(math.MaxInt64)}
	// ECANCELED says that a step came just now. The timer is set even so.
	err = unix.TimerfdSettime(fd, unix.TFD_TIMER_ABSTIME|unix.TFD_TIMER_CANCEL_ON_SET, &never, nil)
	if err != nil && !errors.Is(err, unix.ECANCELED) {
		_ = unix.Close(fd)
		return nil, fmt.Errorf("watch the date: %w", err)
	}
	return &dateWatch{os.NewFile(uintptr(fd), "timer"), make(chan struct{}, 1)}, nil
}

// relay runs until the timer is closed. A read that reports a step leaves the timer watching for the next.
func (w *dateWatch) relay() {
	for {
		var expiries [8]byte
		if _, err := w.timer.Read(expiries[:]); err != nil && !errors.Is(err, unix.ECANCELED) {
			return
		}
		signalOnce(w.stepped)
	}
}

// followDate makes overrides and bans end at their time after a step of the date. It does that too for an
// attachment that it has adopted, since the date may have been set while no service ran.
func (g *group) followDate(ctx context.Context) {
	offset := datapath.DateOffset()
	step := offset - g.dateOffset
	stepped := step.Abs() >= minDateStep
	if !stepped && (!g.timedByOthers || !g.mayHaveEnds()) {
		g.timedByOthers = false
		return
	}
	g.attachment.OnWait(func(_ string, waited time.Duration) error {
		if waited > quietWait {
			return loader.ErrBusy
		}
		return ctx.Err()
	})
	err := g.attachment.Retime()
	if err != nil {
		if ctx.Err() == nil && !vanished(err) {
			g.log().Warn("cannot correct the ends of overrides and bans for the date; will try again", "error", err)
		}
		return
	}
	g.dateOffset, g.timedByOthers = offset, false
	if !stepped {
		return
	}
	if err := g.reviveOverrides(-step); err != nil {
		g.log().Warn("cannot put back the overrides that seemed to have ended; a reload does", "error", err)
	}
	g.log().Info("the date was set; overrides and bans still end at their time", "step", step.Round(time.Second))
}

func (g *group) mayHaveEnds() bool {
	bans, _ := g.attachment.BansRevision()
	return bans.List != 0 || slices.ContainsFunc(g.applied.Rules, func(r policer.Rule) bool {
		return slices.ContainsFunc(r.Overrides, func(o policer.Override) bool { return !o.Until.IsZero() })
	})
}

// reviveOverrides puts back those of the file that were left out as ended while the date was ahead.
func (g *group) reviveOverrides(ahead time.Duration) error {
	now := time.Now()
	early := map[string][]policer.Override{}
	for _, rule := range g.applied.Rules {
		for _, o := range rule.Overrides {
			if o.Until.After(now) && o.Until.Before(now.Add(ahead)) {
				early[rule.Name] = append(early[rule.Name], o)
			}
		}
	}
	if len(early) == 0 {
		return nil
	}
	return g.attachment.Update(func(running *policer.Policy) error {
		for i := range running.Rules {
			rule := &running.Rules[i]
			// Overrides with the same end are left out together, so the end tells which are still there.
			ends := map[int64]bool{}
			for _, o := range rule.Overrides {
				ends[o.Until.UnixMicro()] = true
			}
			for _, o := range early[rule.Name] {
				if !ends[o.Until.UnixMicro()] {
					rule.Overrides = append(rule.Overrides, o)
				}
			}
		}
		return nil
	})
}
