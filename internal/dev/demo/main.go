// Command demo shows weir holding back a heavy sender and leaving a light one alone: with real
// packets between throwaway namespaces if it can, and otherwise by replaying a capture.
// It runs from the project's top folder.
package main

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"

	"github.com/weir/weir/internal/text/figures"
	"github.com/weir/weir/policer"
)

var heavy, light = netip.MustParseAddr("192.0.2.66"), netip.MustParseAddr("192.0.2.7")

// A tally is one sender's packets.
type tally struct{ offered, got uint64 }

func main() {
	if err := run(os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(w io.Writer) error {
	err := live(w)
	if errors.Is(err, os.ErrPermission) || errors.Is(err, errors.ErrUnsupported) {
		fmt.Fprint(w, "Real traffic needs root on Linux (sudo make demo), so this replays a capture.\n\n")
		return replayed(w)
	}
	return err
}

func printTallies(w io.Writer, heavyTally, lightTally tally) {
	table := figures.NewTable(2, "sender", "address", "offered", "got", "lost")
	add := func(name string, addr netip.Addr, t tally) {
		table.Add(name, addr.String(), figures.Count(t.offered), figures.Count(t.got), figures.Percent(t.offered-t.got, t.offered))
	}
	add("heavy", heavy, heavyTally)
	add("light", light, lightTally)
	fmt.Fprintf(w, "\n%v\n", table)
}

// policyText spells a policy that was read from a file or has been attached, and so is valid.
func policyText(p *policer.Policy) string {
	text, _ := p.MarshalText()
	return string(text)
}
