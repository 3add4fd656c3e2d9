package service

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestTwoLoadsAtOnceOnlyIfBothFit(t *testing.T) {
	for _, c := range []struct {
		updateBytes, attachBytes uint64
		atOnce                   bool
	}{{50, 50, true}, {60, 50, false}, {50, 60, false}, {60, 60, false}} {
		synctest.Test(t, func(t *testing.T) {
			l := loadQueues{make(queue, 1), make(queue, 1), func() uint64 { return 100 }}
			endUpdate, _ := l.enter(t.Context(), l.updates, c.updateBytes)
			ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
			defer cancel()
			endAttach, err := l.enter(ctx, l.attaches, c.attachBytes)
			if err == nil {
				endAttach()
			}
			if endUpdate(); (err == nil) != c.atOnce || len(l.attaches)+len(l.updates) > 0 {
				t.Errorf("%+v: the attach got %v, and %d turns are left open", c, err, len(l.attaches)+len(l.updates))
			}
		})
	}
}
