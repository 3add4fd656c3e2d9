//go:build linux

package main

import (
	"fmt"
	"io"
	"strconv"

	"github.com/weir/weir/internal/text/figures"
)

// A bench is one run: its settings, where it prints, and the targets so far.
type bench struct {
	out       io.Writer
	quick     bool
	chartPath string
	targets   []target
}

type target struct {
	what, wanted string
	measured     float64
	met          bool
}

// noBound marks a figure that is only reported.
const noBound = 0

// anAim ends the name of a target that is hoped for and not required.
const anAim = " (an aim)"

// size picks between the real size of something and its size under -quick.
func size[T any](b *bench, full, quick T) T {
	if b.quick {
		return quick
	}
	return full
}

// say prints a paragraph.
func (b *bench) say(format string, args ...any) { fmt.Fprintf(b.out, format+"\n\n", args...) }

// show prints a table under its title.
func (b *bench) show(title string, table *figures.Table) {
	fmt.Fprintf(b.out, "%s\n%s\n", title, table)
}

func (b *bench) atLeast(what string, measured, bound float64) {
	b.targets = append(b.targets, target{what, "at least " + plain(bound), measured, measured >= bound})
}

func (b *bench) atMost(what string, measured, bound float64) {
	b.targets = append(b.targets, target{what, "at most " + plain(bound), measured, measured <= bound})
}

func (b *bench) listTargets() {
	if len(b.targets) == 0 {
		return
	}
	table := figures.NewTable(2, "target", "wanted", "measured", "")
	for _, t := range b.targets {
		result := "MISSED"
		if t.met {
			result = "met"
		}
		table.Add(t.what, t.wanted, fixed(t.measured, 2), result)
	}
	b.show("Targets", table)
}

func fixed(value float64, decimals int) string { return strconv.FormatFloat(value, 'f', decimals, 64) }

func plain(value float64) string { return fixed(value, -1) }
