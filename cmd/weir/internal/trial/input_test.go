package trial

import (
	"bytes"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/capture"
	"github.com/weir/weir/policer"
	"github.com/weir/weir/userspace"
	"github.com/weir/weir/userspace/replay"
)

func TestAClockThatWasSetBackIsNotTakenForABurst(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	// An even 40 pps, of which some packets have another clock's time.
	for name, off := range map[string]func(packet int) time.Duration{
		"a step":               func(i int) time.Duration { return -time.Duration(i/200) * time.Hour },
		"small steps":          func(i int) time.Duration { return -time.Duration(i/100) * 3 * time.Second },
		"strays in the past":   func(i int) time.Duration { return -time.Duration(i%50/49) * time.Hour },
		"strays in the future": func(i int) time.Duration { return time.Duration(i%150/149) * time.Hour },
	} {
		var file bytes.Buffer
		w := capture.NewWriter(&file, capture.Format{LinkType: capture.LinkTypeRaw})
		for i := range 400 {
			p := policer.Packet{Time: time.Unix(1e9, int64(i)*25e6), Data: []byte{0x45, 3: 20, 19: 1}, Length: 20}
			p.Time = p.Time.Add(off(i))
			check(w.Write(&capture.Record{Packet: p, LinkType: capture.LinkTypeRaw}))
		}
		check(w.Flush())
		policy, err := policer.Parse([]byte("rules: [{name: a, per: src, rate: 50pps}]"))
		check(err)
		var engines [3]*userspace.Engine
		for i := range engines {
			engines[i], err = userspace.New(policy)
			check(err)
		}
		check(replay.Run(bytes.NewReader(file.Bytes()), engines[2], nil))
		trial := &Trial{Policy: policy, Engine: engines[0], Observers: []Observer{&Variant{Engine: engines[1], Rule: "a"}}}
		timeline, err := trial.Open([]string{"-"}, &file, io.Discard)
		check(err)
		result, err := trial.Run(timeline)
		check(err)
		if !strings.Contains(strings.Join(result.Notes, "\n"), "jumped back") {
			t.Errorf("%s: the notes are %q", name, result.Notes)
		}
		for i, engine := range engines {
			if stats, err := engine.Stats(); err != nil || stats.Rules[0].Matched.Packets != 400 || stats.Dropped.Packets != 0 {
				t.Errorf("%s: engine %d dropped %d packets; error %v", name, i, stats.Dropped.Packets, err)
			}
		}
	}
}
