//go:build linux

package main

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/internal/text/figures"
	"github.com/weir/weir/loader"
	"github.com/weir/weir/policer"
)

// A changesRun is weir run with a state folder, on an export of subscribers.
type changesRun struct {
	*bench
	*commandHost
	service *serviceRun
	rows    int
	table   *figures.Table
}

// measureLiveChanges times changes that are saved in a state folder before they are acknowledged.
func measureLiveChanges(b *bench) error {
	r := new(race)
	defer r.close()
	host, err := r.newCommandHost()
	if err != nil {
		return err
	}
	c := &changesRun{bench: b, commandHost: host, table: figures.NewTable(1, "change", "median", "")}
	for _, step := range []struct {
		rows    int
		measure []func() error
	}{
		{size(b, 1_000_000, 200), []func() error{c.measureCommands}},
		{size(b, 100_000, 100), []func() error{c.measureSync, c.measureApply, c.measureStream, c.measureReload}},
	} {
		if err := c.underService(step.rows, step.measure); err != nil {
			return err
		}
	}
	if err := c.measureLargeGroup(); err != nil {
		return err
	}
	b.show("Live changes, each saved", c.table)
	return nil
}

func (c *changesRun) underService(rows int, measure []func() error) error {
	c.rows, c.service = rows, &serviceRun{Pair: c.Pair, builtCommand: c.builtCommand}
	log, err := os.Create(c.service.path("log"))
	if err != nil {
		return err
	}
	defer log.Close()
	if err := c.writeExport(0); err != nil {
		return err
	}
	state := fmt.Sprint("state-", rows)
	c.service.process = exec.Command(c.service.path("weir"), "run", "eth0", "--state", state,
		"--per", "src", "--rate", "1mbit", "--overrides-file", "export.csv")
	c.service.process.Dir, c.service.process.Stderr = c.dir, log
	if err := c.Host.Start(c.service.process); err != nil {
		return err
	}
	defer c.service.stop()
	err = c.service.awaitLog("msg=ready", 1)
	for _, step := range measure {
		if err == nil {
			err = step()
		}
	}
	return err
}

// writeExport gives the last row another burst in each version, a key that no live change has.
func (c *changesRun) writeExport(version int) error {
	text := []byte("flow,rate,burst\n")
	for row := range c.rows - 1 {
		text = fmt.Appendf(text, "%v,%dmbit,\n", subscriber(row), 10+row%8*10)
	}
	text = fmt.Appendf(text, "%v,10mbit,%dkB\n", subscriber(c.rows-1), 100+version)
	next := c.service.path("next.csv")
	return cmp.Or(os.WriteFile(next, text, 0o600), os.Rename(next, c.service.path("export.csv")))
}

func (c *changesRun) measureCommands() error {
	if _, _, err := c.weir("ban eth0 192.0.2.1", "banned"); err != nil {
		return err
	}
	for _, command := range []struct{ name, line, wanted string }{
		{"set of a flow", "set eth0 default --flow %v --rate 3mbit", "changed override"},
		{"one ban", "ban eth0 %v", "banned"},
	} {
		var costs commandCosts
		for round := range size(c.bench, 21, 1) {
			cost, _, err := c.weir(fmt.Sprintf(command.line, subscriber(round)), command.wanted)
			if err != nil {
				return err
			}
			costs.add(cost)
		}
		what := command.name + ", beside " + figures.Counted(uint64(c.rows), "override")
		c.table.Add(what, fixed(costs.millis.median(), 1), "ms")
		c.atMost(what+", saved: ms", costs.millis.median(), 40)
	}
	return nil
}

// measureSync gives the floor under a change that waits for the one before.
func (c *changesRun) measureSync() error {
	file, err := os.Create(c.service.path("sync"))
	if err != nil {
		return err
	}
	defer file.Close()
	var millis samples
	for range size(c.bench, 101, 1) {
		start := time.Now()
		if _, err := file.WriteAt(make([]byte, 4096), 0); err != nil {
			return err
		}
		if err := file.Sync(); err != nil {
			return err
		}
		millis = append(millis, time.Since(start).Seconds()*1000)
	}
	c.table.Add("the disk's own write and fsync", fixed(millis.median(), 2), "ms")
	return nil
}

func (c *changesRun) addRate(what string, changes int, start time.Time) (perSecond float64) {
	perSecond = float64(changes) / time.Since(start).Seconds()
	c.table.Add(what, figures.Count(uint64(perSecond)), "a second")
	return perSecond
}

func (c *changesRun) measureApply() error {
	var attachment *loader.Attachment
	err := c.Host.Do(func() (err error) {
		attachment, err = loader.Open("eth0", loader.Ingress)
		return err
	})
	if err != nil {
		return err
	}
	defer attachment.Close()
	for _, callers := range []int{1, 32} {
		changes, start := size(c.bench, 1000, 2)*min(callers, 10), time.Now()
		var group errgroup.Group
		group.SetLimit(callers)
		for row := range changes {
			keys := map[string]string{"rate": fmt.Sprint(callers, "mbit")}
			change := policer.Change{Op: policer.OpSet, Rule: "default", Flow: subscriber(row).String(), Keys: keys}
			group.Go(func() error { return attachment.Apply(context.Background(), change) })
		}
		if err := group.Wait(); err != nil {
			return err
		}
		what := "Apply of one change, from " + figures.Counted(uint64(callers), "goroutine")
		if perSecond := c.addRate(what, changes, start); callers > 1 {
			c.atLeast(what+": changes a second", perSecond, 2000)
		}
	}
	return nil
}

// measureStream leaves a live change on every row.
func (c *changesRun) measureStream() error {
	var lines strings.Builder
	for row := range c.rows {
		fmt.Fprintf(&lines, "set default --flow %v --rate %dmbit\n", subscriber(row), 2+row%8)
	}
	batch := exec.Command(c.service.path("weir"), "batch", "eth0", "--stream")
	batch.Stdin, batch.Stderr = strings.NewReader(lines.String()), os.Stderr
	out, err := batch.StdoutPipe()
	if err != nil {
		return err
	}
	start := time.Now()
	if err := c.Host.Start(batch); err != nil {
		return err
	}
	saved := 0
	for answers := bufio.NewScanner(out); answers.Scan(); {
		if strings.HasSuffix(answers.Text(), ": ok") {
			saved++
		}
	}
	if err := batch.Wait(); err != nil || saved != c.rows {
		return cmp.Or(err, fmt.Errorf("batch --stream saved %d of %d lines", saved, c.rows))
	}
	c.atLeast("batch --stream: changes a second", c.addRate("batch --stream", saved, start), 2000)
	return nil
}

func (c *changesRun) measureReload() error {
	var seconds samples
	for version := 1; version <= size(c.bench, 5, 1); version++ {
		if err := c.writeExport(version); err != nil {
			return err
		}
		start := time.Now()
		if err := cmp.Or(c.service.process.Process.Signal(syscall.SIGHUP), c.service.awaitLog("msg=updated", version)); err != nil {
			return err
		}
		seconds = append(seconds, time.Since(start).Seconds())
	}
	if _, _, err := c.weir("status eth0", figures.Counted(uint64(c.rows), "live change")); err != nil {
		return err
	}
	what := fmt.Sprintf("a reload with %s over as many rows", figures.Counted(uint64(c.rows), "live change"))
	c.table.Add(what, fixed(seconds.median(), 2), "s")
	c.atMost(what+": s", seconds.median(), 2)
	return nil
}

// measureLargeGroup needs no service. The file blocks each member, which is the most to lift.
func (c *changesRun) measureLargeGroup() error {
	members, joiners := size(c.bench, 50_000, 50), size(c.bench, 200, 2)
	export, joins := []byte("flow,group,block\n"), []byte{}
	for row := range members {
		export = fmt.Appendf(export, "%v,all,true\n", subscriber(row))
	}
	for row := range joiners {
		joins = fmt.Appendf(joins, "set default --flow %v --group all\n", subscriber(members+row))
	}
	if err := cmp.Or(os.WriteFile(c.service.path("group.csv"), export, 0o600), os.WriteFile(c.service.path("joins"), joins, 0o600)); err != nil {
		return err
	}
	if _, err := c.attach("--per src --rate 1mbit --overrides-file group.csv", "attached"); err != nil {
		return err
	}
	for _, command := range []struct{ name, line string }{
		{"--clear block", "set eth0 default --flow group=all --clear block"},
		{fmt.Sprint(joiners, " joins in a batch"), "batch eth0 <joins"},
	} {
		cost, _, err := c.weir(command.line, "override")
		if err != nil {
			return err
		}
		what := fmt.Sprintf("%s, on a group of %s", command.name, figures.Count(uint64(members)))
		c.table.Add(what, fixed(cost.elapsed.Seconds(), 2), "s")
		c.atMost(what+": s", cost.elapsed.Seconds(), 1)
	}
	return nil
}
