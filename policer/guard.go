package policer

import (
	"strings"
	"time"

	"github.com/weir/weir/internal/input"
	"github.com/weir/weir/internal/input/quantity"
)

// The keys new-flows, penalty and conform say what a rule does beyond holding each flow to its rate.

const (
	minPenalty, maxPenalty = time.Millisecond, 365 * quantity.Day
	maxPenaltyAfter        = 1_000_000_000
)

var needsPenalty = &need{"a penalty", func(r *Rule) bool { return r.Penalty != 0 }}

func parseConform(text string) (Action, error) {
	name, _, _ := strings.Cut(text, "=")
	name = strings.ToLower(strings.TrimSpace(name))
	if name != "dscp" && name != "mark" {
		return Action{}, notAMark(text)
	}
	return parseAction(text)
}

func notAMark(text string) error {
	return input.Errorf("%s is no mark for packets within the limit: write it like dscp=af11 or mark=0x10/0xf0", input.Quote(text))
}

// formatNewFlows writes 1000/s for 1000pps, as this rate counts flows.
func formatNewFlows(r Rate) string {
	if r.period != time.Second || r.bytes {
		return r.String()
	}
	return quantity.Decimal(r.quantity().Amount()) + "/s"
}

func parsePenalty(text string) (time.Duration, error) {
	penalty, err := quantity.ParseDuration(text)
	if err == nil {
		err = checkPenalty(penalty)
	}
	return penalty, err
}

func checkPenalty(penalty time.Duration) error {
	if penalty < minPenalty || penalty > maxPenalty {
		return timeOutOfRange("penalty", penalty, minPenalty, maxPenalty)
	}
	return nil
}

// checkGuards returns the first fault of these keys, and the key to blame for it.
func (r *Rule) checkGuards() (string, error) {
	if r.NewFlows.bytes {
		return "new-flows", input.Errorf("new-flows %s counts bytes, and must count flows: write it like 1000/s", r.NewFlows)
	}
	if err := checkPenalty(r.Penalty); r.Penalty != 0 && err != nil {
		return "penalty", err
	}
	if r.Conform != (Action{}) && r.Conform.Kind != ActionDSCP && r.Conform.Kind != ActionMark {
		return "conform", input.Blame("conform", notAMark(r.Conform.String()))
	}
	return "conform", input.Blame("conform", r.Conform.check())
}
