package service

import (
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/weir/weir/internal/kernel/rundir"
	"github.com/weir/weir/loader"
	"github.com/weir/weir/policer"
)

const (
	// notEnforced is the kind of warning for a change by hand that takes the file's rules out of force.
	notEnforced = "not_enforced"
	// warningSuffix ends the name of the file beside a reservation that has this warning's text, for weir status.
	warningSuffix = ".warning"
)

// Warnings returns what only the weir run that serves an interface can know about it.
func Warnings(dev string, direction loader.Direction) []loader.Warning {
	link, err := netlink.LinkByName(dev)
	if err != nil {
		return nil
	}
	name, err := rundir.Reservation(link.Attrs().Index, direction.String())
	if err != nil {
		return nil
	}
	reservation := rundir.System.OpenLocked(name)
	if reservation == nil {
		return nil // A warning may be left from a service that was killed.
	}
	defer reservation.Close()
	file, err := rundir.System.Open(name+warningSuffix, os.O_RDONLY)
	if err != nil {
		return nil
	}
	defer file.Close()
	text, _ := io.ReadAll(file)
	if len(text) == 0 {
		return nil
	}
	return []loader.Warning{{Kind: notEnforced, Text: string(text)}}
}

// postWarning leaves a text for Warnings, or with "" removes it.
func (m *member) postWarning(text string) {
	if text == m.postedWarning {
		return
	}
	m.postedWarning = text
	name := m.reservationName + warningSuffix
	rundir.System.Remove(name)
	if text == "" {
		return
	}
	// If this fails, the log and the metrics still have the warning.
	if file, err := rundir.System.Open(name, os.O_WRONLY|os.O_CREATE); err == nil {
		defer file.Close()
		fmt.Fprint(file, text)
	}
}

func (g *group) enforcementWarnings() []loader.Warning {
	text, err := g.whyNotEnforced()
	if err != nil {
		return slices.DeleteFunc(slices.Clone(g.warnings), func(w loader.Warning) bool { return w.Kind != notEnforced })
	}
	for _, m := range g.sortedMembers() {
		m.postWarning(text)
	}
	if text == "" {
		return nil
	}
	return []loader.Warning{{Kind: notEnforced, Text: text}}
}

// whyNotEnforced returns "" if every rule of the file runs. It does not read the running policy, which may be huge.
func (g *group) whyNotEnforced() (string, error) {
	const advice = ", after a change by hand; `weir revert` ends live changes, and a reload of weir run undoes an attach"
	info, err := g.attachment.Info()
	if err != nil {
		return "", err
	}
	stats, err := g.attachment.Stats()
	if err != nil {
		return "", err
	}
	var missing []string
	for _, rule := range g.applied.Rules {
		if !slices.ContainsFunc(stats.Rules, func(running policer.RuleStats) bool { return running.Name == rule.Name }) {
			missing = append(missing, rule.Name)
		}
	}
	switch {
	case len(missing) == 1:
		return fmt.Sprintf("the file's rule %q does not run%s", missing[0], advice), nil
	case len(missing) > 1:
		return fmt.Sprintf("the file's rule %q and %d more do not run%s", missing[0], len(missing)-1, advice), nil
	case info.Monitor && !g.applied.Monitor:
		return "the rules only monitor" + advice, nil
	}
	return "", nil
}

// setWarnings logs each warning when it begins and when it ends.
func (g *group) setWarnings(now []loader.Warning) {
	if slices.Equal(now, g.warnings) {
		return
	}
	for _, w := range now {
		if !slices.Contains(g.warnings, w) {
			g.log().Warn("may not police as the policy file says", "kind", w.Kind, "text", w.Text)
		}
	}
	for _, old := range g.warnings {
		if !slices.ContainsFunc(now, func(w loader.Warning) bool { return w.Kind == old.Kind }) {
			g.log().Info("warning over", "kind", old.Kind)
		}
	}
	g.warnings = now
	g.publish()
}
