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
	err = a.read(func(dev *device, now *running) error {
		ahead, err := now.site.ahead(now.id)
		if err != nil {
			return err
		}
		if len(ahead) > 0 {
			warnings = append(warnings, Warning{Kind: "filter_ahead", Text: aheadText(ahead)})
		}
		lost, err := a.lostFQ(dev, now)
		if lost {
			warnings = append(warnings, Warning{Kind: "no_fq", Text: "the fq qdisc is gone, so packets that count as delayed leave at once; " +
				"attaching the policy again prints the command that puts it back"})
		}
		return err
	})
	if err != nil {
		// The cached tables may be those of a program that has been detached.
		a.cache.drop()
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

// lostFQ reports whether the running program gives packets departure times that no qdisc obeys.
func (a *Attachment) lostFQ(dev *device, now *running) (bool, error) {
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
	if !tables.Delays() {
		return false, nil
	}
	qdiscs, err := qdiscsOf(dev)
	return err == nil && !allFQ(leafQdiscs(qdiscs)), err
}
