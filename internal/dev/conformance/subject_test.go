package conformance

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/weir/weir/internal/dev/oracle"
	"github.com/weir/weir/policer"
)

// A subject is an engine under test. The oracle sees all that it sees, and must agree.
type subject struct {
	t       testing.TB
	variant variant
	engine  engine
	// policy is the running one, and firstPolicy the one that history starts from.
	policy, firstPolicy *policer.Policy
	// model is nil in tests that go where the oracle cannot: full tables, races and captures.
	model   *oracle.Model
	history []event
}

// An event is something that a subject was told to do, and can be done to another.
type event struct {
	do       func(*subject)
	describe func() string
}

func (s *subject) withoutOracle() { s.model = nil }

func (s *subject) repeat(events []event) {
	for _, e := range events {
		e.do(s)
	}
}

func (s *subject) send(f frame) policer.Decision {
	s.t.Helper()
	if s.model != nil {
		s.history = append(s.history, event{func(s *subject) { s.send(f) }, f.String})
	}
	packet, facts := f.build()
	got, err := s.engine.Judge(packet)
	if err != nil {
		s.fail("%v: %v", f, err)
	}
	if s.model != nil {
		if want := s.model.Judge(facts); got != want {
			s.fail("%v\n engine: %+v\n oracle: %+v", f, got, want)
		}
	}
	return got
}

func text(p *policer.Policy) string {
	out, err := p.MarshalText()
	if err != nil {
		return err.Error()
	}
	return string(out)
}

// passes sends the frame n times, and returns how many got the verdict pass.
func (s *subject) passes(n int, f frame) (passed int) {
	s.t.Helper()
	for range n {
		if s.send(f).Verdict == policer.Pass {
			passed++
		}
	}
	return passed
}

func (s *subject) wantPasses(want, n int, f frame) {
	s.t.Helper()
	if got := s.passes(n, f); got != want {
		s.fail("%d of %d passed, want %d: %v", got, n, want, f)
	}
}

// want sends the frame once for each word of verdicts: pass, mark, drop, or a wait such as 50ms.
func (s *subject) want(verdicts string, f frame) {
	s.t.Helper()
	for word := range strings.FieldsSeq(verdicts) {
		d := s.send(f)
		got := d.Verdict.String()
		if d.Verdict == policer.Delay {
			got = d.Delay.String()
		}
		if got != word {
			s.fail("got %s for the %s in %q", got, word, verdicts)
		}
	}
}

func (s *subject) change(p *policer.Policy) {
	s.t.Helper()
	s.stats()
	s.history = append(s.history, event{
		func(s *subject) { s.change(p) },
		func() string { return "change to\n" + text(p) },
	})
	s.policy = p
	if err := s.engine.Update(func(running *policer.Policy) error {
		*running = *s.variant.shape(p)
		return nil
	}); err != nil {
		s.fail("change: %v", err)
	}
	if s.model != nil {
		s.model.Change(p)
	}
}

func (s *subject) reset(rule string, flows ...policer.Flow) {
	s.t.Helper()
	s.history = append(s.history, event{
		func(s *subject) { s.reset(rule, flows...) },
		func() string { return fmt.Sprint("reset ", rule, " ", flows) },
	})
	// A shrunken history may have lost the change that added the rule.
	if rule != "" && !slices.ContainsFunc(s.policy.Rules, func(r policer.Rule) bool { return r.Name == rule }) {
		return
	}
	must(s.t, s.engine.Reset(rule, flows...))
	s.model.Reset(rule, flows...)
}

// stats returns the counters, without the padding's.
func (s *subject) stats() policer.Stats {
	s.t.Helper()
	got, err := s.engine.Stats()
	must(s.t, err)
	got.Rules = slices.DeleteFunc(got.Rules, func(r policer.RuleStats) bool { return strings.HasPrefix(r.Name, paddingPrefix) })
	if s.model != nil && !sameStats(got, s.model.Stats()) {
		s.fail("counters\n engine: %+v\n oracle: %+v", got, s.model.Stats())
	}
	return got
}

// flows returns the counters of the rule's flows, or all rules', under "rule flow".
func (s *subject) flows(rule string) map[string]policer.FlowStats {
	s.t.Helper()
	all := map[string]policer.FlowStats{}
	must(s.t, s.engine.Flows(rule, func(f policer.FlowStats) error {
		name := f.Rule + " " + f.Flow.String()
		if _, twice := all[name]; twice {
			return fmt.Errorf("%s is listed twice", name)
		}
		all[name] = f
		return nil
	}))
	return all
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}
