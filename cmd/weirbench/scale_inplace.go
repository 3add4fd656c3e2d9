//go:build linux

package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/weir/weir/internal/text/figures"
)

// measureRefit times the commands that need new code for the same policy.
func (s *scaleRun) measureRefit() error {
	var ban commandCosts
	var captureMillis samples
	for range s.rounds {
		if _, err := s.attach(subscriberFlags(s.fewer), "attached"); err != nil {
			return err
		}
		var untilCapturing time.Duration
		start := func(cmd *exec.Cmd) error {
			began := time.Now()
			cmd.Stderr = &watcher{cmd.Stderr, "capturing", func() { untilCapturing = time.Since(began) }}
			cmd.Stdout = cmd.Stderr
			return s.Host.Run(cmd)
		}
		if _, _, err := s.run(start, "capture eth0 --for 1s -w empty.pcapng", "capturing"); err != nil {
			return err
		}
		captureMillis = append(captureMillis, 1000*untilCapturing.Seconds())
		cost, _, err := s.weir("ban eth0 192.0.2.1", "banned")
		if err != nil {
			return err
		}
		ban.add(cost)
	}
	among := ", " + figures.Counted(uint64(s.fewer), "override")
	s.addRow("first ban"+among, &ban)
	s.times.Add("start of a capture"+among, fixed(captureMillis.median(), 0), "", "")
	s.atMost("first ban"+among+": ms", ban.millis.median(), 100)
	s.atMost("start of a capture"+among+": ms", captureMillis.median(), 100)
	return nil
}

// A watcher calls seen when a text is written through it.
type watcher struct {
	io.Writer
	text string
	seen func()
}

func (w *watcher) Write(b []byte) (int, error) {
	if strings.Contains(string(b), w.text) {
		w.seen()
	}
	return w.Writer.Write(b)
}

// measureTotalChange changes totals beside many overrides and pools.
func (s *scaleRun) measureTotalChange() error {
	pools := size(s.bench, 10_000, 10)
	text := []byte("rules:\n- name: r\n  per: src\n  rate: 10mbit\n  total: 100gbit\n")
	text = fmt.Appendf(text, "  overrides-file: %d.csv\n  pools:\n", s.fewer)
	for i := range pools {
		text = fmt.Appendf(text, "  - {name: tower%d, total: %dmbit}\n", i, 100+i%900)
	}
	if err := os.WriteFile(filepath.Join(s.dir, "pools.yaml"), text, 0o600); err != nil {
		return err
	}
	if _, err := s.attach("-f pools.yaml --hook xdp", "attached"); err != nil {
		return err
	}
	program, err := s.programID()
	if err != nil {
		return err
	}
	among := ", " + figures.Counted(uint64(s.fewer), "override") + ", " + figures.Counted(uint64(pools), "pool")
	for _, c := range []struct{ what, flags string }{
		{"set a pool's total", "--pools name=tower7,total=%dgbit"}, {"set a rule's total", "--total %dgbit"},
	} {
		var costs commandCosts
		for round := range s.quickRounds {
			cost, _, err := s.weir("set eth0 r "+fmt.Sprintf(c.flags, 50+round), fmt.Sprintf("-> %dgbit", 50+round))
			if err != nil {
				return err
			}
			costs.add(cost)
		}
		s.addRow(c.what+among, &costs)
		s.atMost(c.what+among+": ms", costs.millis.median(), 40)
	}
	if now, err := s.programID(); err != nil || now != program {
		return cmp.Or(err, errors.New("changes to totals replaced the program"))
	}
	return nil
}
