package service

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/loader"
)

func TestAFloodOfPenaltiesIsCountedInTheLogAndHidesNoBan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		var events eventLog
		log := slog.New(slog.NewTextHandler(&out, nil))
		for range 10_000 {
			events.write(log, loader.Event{Kind: loader.EventPenalty})
		}
		events.write(log, loader.Event{Kind: loader.EventBan})
		time.Sleep(tellLossEvery)
		synctest.Wait()
		loss := fmt.Sprint("kind=penalty lost=", 10_000-eventsAtOnce, "\n")
		text := out.String()
		if strings.Count(text, "\n") != eventsAtOnce+2 || !strings.Contains(text, "kind=ban") || !strings.HasSuffix(text, loss) {
			t.Errorf("the log has %d lines, and ends in %q", strings.Count(text, "\n"), text[len(text)-300:])
		}
	})
}
