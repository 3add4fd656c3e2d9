//go:build linux

package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/weir/weir/internal/text/figures"
)

// measureChanges retunes some of the subscribers of the larger export, which is attached at XDP.
func (s *scaleRun) measureChanges() error {
	lines := size(s.bench, 10_000, 100)
	among := ", " + figures.Counted(uint64(s.more), "override")
	var set, unset, explain, batch, check, export commandCosts
	run := func(costs *commandCosts, line, wanted string) error {
		cost, _, err := s.weir(line, wanted)
		costs.add(cost)
		return err
	}
	program, err := s.programID()
	if err != nil {
		return err
	}
	for round := range s.quickRounds {
		if err := cmp.Or(
			run(&set, fmt.Sprintf("set eth0 default --flow %v --rate 1mbit", subscriber(round)), "changed override"),
			run(&explain, fmt.Sprintf("explain eth0 %v", subscriber(round)), "1mbit"),
			run(&unset, fmt.Sprintf("unset eth0 default --flow %v", subscriber(round)), "removed override"),
		); err != nil {
			return err
		}
	}
	for round := range s.rounds {
		var text []byte
		for i := range lines {
			text = fmt.Appendf(text, "set default --flow %v --rate %dmbit\n", subscriber(s.quickRounds+i), 1+round)
		}
		if err := cmp.Or(
			os.WriteFile(filepath.Join(s.dir, "batch"), text, 0o600),
			run(&batch, "batch eth0 <batch", figures.Count(uint64(lines))+" changed"),
		); err != nil {
			return err
		}
	}
	// The export now differs from what runs by the rows that were changed above.
	if err := cmp.Or(
		run(&check, "check "+subscriberFlags(s.more), "override"),
		run(&export, "attach eth0 "+subscriberFlags(s.more), "replaced the policy"),
	); err != nil {
		return err
	}
	if now, err := s.programID(); err != nil || now != program {
		return cmp.Or(err, errors.New("changes to overrides replaced the program"))
	}
	what, again := "batch of "+figures.Count(uint64(lines))+among, "attach again, "+figures.Counted(uint64(lines), "row")+" changed"
	s.addRow("set"+among, &set)
	s.addRow("unset"+among, &unset)
	s.addRow("explain"+among, &explain)
	s.addRow(what, &batch)
	s.addRow("check"+among, &check)
	s.addRow(again+among, &export)
	s.atMost("set"+among+": ms", set.millis.median(), 30)
	s.atMost("unset"+among+": ms", unset.millis.median(), 30)
	s.atMost("explain"+among+": ms", explain.millis.median(), 40)
	s.atMost("explain"+among+": MB", explain.peakBytes.median()/1e6, 40)
	s.atMost(what+": ms", batch.millis.median(), 1000)
	s.atMost(again+", against check: time", export.millis.times(check.millis), 2)
	return nil
}

func (h *commandHost) programID() (uint32, error) {
	link, err := h.Host.Netlink.LinkByIndex(h.Host.Link.Attrs().Index)
	if err != nil {
		return 0, err
	}
	return link.Attrs().Xdp.ProgId, nil
}
