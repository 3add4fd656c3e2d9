package loader

import (
	"errors"
	"fmt"
	"strings"
)

// Warnings says why weir may not be policing as the policy says, now. Other tools can cause
// that at any time, so it is meant to be polled: its cost does not grow with the overrides.
func (a *Attachment) Warnings() ([]Warning, error) { return retry(a.readWarnings) }

func (a *Attachment) readWarnings() (warnings []Warning, err error) {
	var delays bool
	err = a.read(func(_ *device, now *running) (err error) {
		delays, err = a.delays(now)
		return err
	})
	if err == nil {
		err = a.eachInterface(func(dev *device, at occupant) error {
			own, err := warningsAt(dev, at, delays)
			for _, w := range own {
				if a.Together() {
					w.Text = "on " + dev.name + ", " + w.Text
				}
				warnings = append(warnings, w)
			}
			return err
		})
	}
	if err != nil {
		// The cached tables may be those of a program that has been detached.
		a.cache.drop()
	}
	return warnings, err
}

func warningsAt(dev *device, at occupant, delays bool) (warnings []Warning, err error) {
	ahead, err := at.site.ahead(at.id)
	if len(ahead) > 0 {
		warnings = append(warnings, Warning{Kind: "filter_ahead", Text: aheadText(ahead)})
	}
	if err != nil || !delays {
		return warnings, err
	}
	qdiscs, err := qdiscsOf(dev)
	if err == nil && !allFQ(leafQdiscs(qdiscs)) {
		warnings = append(warnings, Warning{Kind: "no_fq", Text: "the fq qdisc is gone, so packets that count as delayed leave at once; " +
			"attaching the policy again prints the command that puts it back"})
	}
	return warnings, err
}

// aheadText names only the first few, since a host may have thousands of filters.
func aheadText(ahead []string) string {
	const mostNamed = 3
	names := strings.Join(ahead[:min(len(ahead), mostNamed)], ", ")
	if len(ahead) > mostNamed {
		names += fmt.Sprintf(" and %d more", len(ahead)-mostNamed)
	}
	return fmt.Sprintf("other TC filters run before weir's (%s), and weir does not see the packets that they accept, drop or redirect", names)
}

// delays reports whether the running program gives packets departure times.
func (a *Attachment) delays(now *running) (bool, error) {
	if a.direction != Egress {
		return false, nil
	}
	tables, err := a.cache.take(now)
	if errors.Is(err, ErrLayout) {
		// Stats reports this, and the filters ahead are worth knowing even so.
		return false, nil
	}
	if err != nil {
		return false, err
	}
	defer a.cache.keep(tables)
	return tables.Delays(), nil
}
