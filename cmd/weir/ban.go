package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/weir/weir/cmd/weir/internal/rollback"
	"github.com/weir/weir/internal/text/figures"
	"github.com/weir/weir/loader"
	"github.com/weir/weir/policer"
)

func newBanCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ban DEV ADDRESS...",
		Short: "Drop the packets from addresses, whatever the policy says",
		Long: `Ban drops packets from addresses, prefixes and ranges before any rule sees them. An ADDRESS of -
reads a list from standard input. Bans outlast changes of the policy, and end with --for, unban or
detach. Banning again keeps the later end. If one address is wrong, nothing is banned.`,
		Example: `  sudo weir ban eth0 203.0.113.9 2001:db8:bad::/48 --for 1h
  sudo weir ban eth0 - <blocklist.txt`,
		Args: cobra.MinimumNArgs(2),
	}
	direction, readBans := addEgressFlag(cmd), addDstFlag(cmd)
	var lifetime, wait time.Duration
	addTimeFlag(cmd, &lifetime, "for", "end the bans after this `TIME`, but for those that a list gives an end")
	addTimeFlag(cmd, &wait, "confirm", "undo the bans after this `TIME`, unless weir confirm keeps them")
	force := cmd.Flags().Bool("force", false, "allow bans that together cover every public IPv4 or IPv6 address")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		dev, d := args[0], direction()
		bans, err := readBans(args[1:])
		if err != nil {
			return err
		}
		given := len(bans)
		bans = withEnds(bans, lifetime)
		return withAttachment(dev, d, func(a *loader.Attachment) error {
			if !*force {
				if err := checkLockout(a, bans); err != nil {
					return err
				}
			}
			if err := banUntilConfirmed(a, dev, d, bans, wait); err != nil {
				return err
			}
			w := cmd.OutOrStdout()
			fmt.Fprintf(w, "%s %v: banned %s\n", dev, d, nameBans(asTheyHold(a, bans)))
			if ended := given - len(bans); ended > 0 {
				fmt.Fprintf(w, "note: skipped %s whose end has passed\n", figures.Counted(uint64(ended), "ban"))
			}
			printLines(w, "note: ", protectedNotes(a, bans))
			printLines(w, "note: ", a.Notes())
			if wait != 0 {
				printUndoing(w, "this ban", dev, d, wait)
			}
			return nil
		})
	}
	return cmd
}

// withEnds gives the lifetime, if any, to bans that have no end, and leaves out those that have ended.
func withEnds(bans []policer.Ban, lifetime time.Duration) []policer.Ban {
	now := time.Now()
	// Whole seconds read better in a list; rounding up never cuts the time short.
	end := now.Add(lifetime + time.Second - 1).Truncate(time.Second)
	for i := range bans {
		if lifetime != 0 && bans[i].Until.IsZero() {
			bans[i].Until = end
		}
	}
	return slices.DeleteFunc(bans, func(b policer.Ban) bool { return !b.Until.IsZero() && !b.Until.After(now) })
}

// banUntilConfirmed bans for good if wait is zero.
func banUntilConfirmed(a *loader.Attachment, dev string, d loader.Direction, bans []policer.Ban, wait time.Duration) error {
	if wait == 0 {
		return a.Ban(bans...)
	}
	var watchdog *rollback.Armed
	// Only the interface's writer may start a watchdog. The error keeps Update from going further.
	armed := errors.New("armed")
	err := a.Update(func(*policer.Policy) error {
		before, err := a.Bans()
		if err == nil {
			watchdog, err = rollback.ArmForBans(dev, d, before, bans, wait, rollbackCommand)
		}
		return cmp.Or(err, armed)
	})
	if watchdog == nil {
		return err
	}
	if err := a.Ban(bans...); err != nil {
		watchdog.Cancel()
		return err
	}
	watchdog.Start()
	return nil
}

// asTheyHold gives a single ban the end that it has now, which an earlier ban may have made later.
func asTheyHold(a *loader.Attachment, bans []policer.Ban) []policer.Ban {
	if len(bans) != 1 {
		return bans
	}
	// The ban is made, so a failure to read it back is none of the command.
	covering, _ := a.BansCovering(bans[0].Prefix.Addr())
	for _, b := range covering {
		if b.Prefix == bans[0].Prefix && b.Dst == bans[0].Dst {
			return []policer.Ban{b}
		}
	}
	return bans
}

func nameBans(bans []policer.Ban) string {
	if len(bans) == 1 {
		return bans[0].String()
	}
	return figures.Count(uint64(len(bans))) + " addresses and prefixes"
}

// addDstFlag returns the reader of a command's addresses.
func addDstFlag(cmd *cobra.Command) func(addresses []string) ([]policer.Ban, error) {
	dst := cmd.Flags().Bool("dst", false, "mean the packets to the addresses, not those from them")
	return func(addresses []string) (all []policer.Ban, err error) {
		for _, address := range addresses {
			var bans []policer.Ban
			if address == "-" {
				bans, err = notingParser(cmd).ReadBans(cmd.InOrStdin(), "standard input")
			} else {
				bans, err = policer.ParseBans(address)
			}
			if err != nil {
				return nil, err
			}
			all = append(all, bans...)
		}
		for i := range all {
			all[i].Dst = all[i].Dst || *dst
		}
		return all, nil
	}
}
