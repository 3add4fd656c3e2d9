package top

import (
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"strings"
	"testing"
	"time"

	tea "charm.land/bubbletea/v2"
	"charm.land/lipgloss/v2"

	"github.com/weir/weir/policer"
)

// A fakeEngine reports what a test has put in it.
type fakeEngine struct {
	policy policer.Policy
	stats  policer.Stats
	flows  []policer.FlowStats
}

func (e *fakeEngine) Policy() (*policer.Policy, error) { return &e.policy, nil }
func (e *fakeEngine) Stats() (policer.Stats, error)    { return e.stats, nil }

func (e *fakeEngine) Flows(_ string, visit func(policer.FlowStats) error) error {
	for _, flow := range e.flows {
		if err := visit(flow); err != nil {
			return err
		}
	}
	return nil
}

func packets(n uint64) policer.Count { return policer.Count{Packets: n, Bytes: 125 * n} }

func (e *fakeEngine) count(matched, exceeded uint64) {
	e.stats = policer.Stats{Total: packets(matched), Dropped: packets(exceeded)}
	for _, rule := range e.policy.Rules {
		e.stats.Rules = append(e.stats.Rules, policer.RuleStats{Name: rule.Name, Matched: packets(matched), Exceeded: packets(exceeded)})
	}
}

func sourceFlow(host int, matched, exceeded uint64) policer.FlowStats {
	addr := netip.AddrFrom4([4]byte{10, byte(host >> 16), byte(host >> 8), byte(host)})
	flow := policer.Flow{Fields: policer.PerSrc, Src: netip.PrefixFrom(addr, 32)}
	return policer.FlowStats{Rule: "dns", Flow: flow, Matched: packets(matched), Exceeded: packets(exceeded)}
}

func open(rules ...policer.Rule) (*model, *fakeEngine) {
	engine := &fakeEngine{policy: policer.Policy{Rules: rules}}
	m := newModel([]Source{{"eth0 ingress", engine}, {"eth\x1b[2J1", &fakeEngine{}}})
	m.Update(tea.WindowSizeMsg{Width: 80, Height: 24})
	return m, engine
}

// refresh does one round of both loops, so many seconds after the view opened.
func refresh(m *model, engine *fakeEngine, seconds int64) {
	at := time.Unix(seconds, 0)
	m.Update(statsRead{page: m.page, stats: engine.stats, at: at})
	m.Update(flowsScanned{page: m.page, scan: m.page.flows.scan(engine, at)})
}

var styles = regexp.MustCompile("\x1b\\[[0-9;]*m")

func screen(m *model) string { return styles.ReplaceAllString(m.View().Content, "") }

// expect looks for words in a row, however they are spaced.
func expect(t *testing.T, m *model, words string) {
	t.Helper()
	if !strings.Contains(strings.Join(strings.Fields(screen(m)), " "), words) {
		t.Errorf("no %q in\n%s", words, screen(m))
	}
}

func TestRatesAreCurrentAndKeepAHistory(t *testing.T) {
	m, engine := open(policer.Rule{Name: "dns"}, policer.Rule{Name: "bulk", Action: policer.Action{Kind: policer.ActionDSCP}})
	engine.count(1_000_000, 500_000)
	refresh(m, engine, 0)
	expect(t, m, "dns - - - dropped")

	refresh(m, engine, 1)
	engine.count(1_000_100, 500_000)
	refresh(m, engine, 2)
	engine.count(1_010_100, 508_000)
	refresh(m, engine, 4)
	expect(t, m, "(all) 5 kpps 1 kpps 4 kpps dropped ·▁█")
	expect(t, m, "dns 5 kpps 1 kpps 4 kpps dropped ·▁█ bulk 5 kpps 1 kpps 4 kpps marked")
	m.press("u")
	expect(t, m, "dns 5 Mbit/s 1 Mbit/s 4 Mbit/s")
}

func TestCountersThatBeginAgainGiveNoSpike(t *testing.T) {
	m, engine := open(policer.Rule{Name: "dns"})
	engine.count(1000, 900)
	refresh(m, engine, 0)
	engine.count(30, 10)
	refresh(m, engine, 1)
	expect(t, m, "dns 30 pps 20 pps 10 pps")
}

func TestFlowsRankByCurrentRateNotByTotal(t *testing.T) {
	m, engine := open(policer.Rule{Name: "dns"})
	engine.flows = []policer.FlowStats{sourceFlow(1, 9e6, 8e6), sourceFlow(2, 5e6, 4e6), sourceFlow(3, 10, 0)}
	refresh(m, engine, 0)
	engine.flows = []policer.FlowStats{sourceFlow(1, 9e6, 8e6), sourceFlow(2, 5e6+900, 4e6), sourceFlow(3, 610, 400), sourceFlow(4, 40, 20)}
	refresh(m, engine, 2)
	expect(t, m, "3 flows sending")
	expect(t, m, "WORST FLOWS dns 300 pps 200 pps src=10.0.0.3 dns 20 pps 10 pps src=10.0.0.4 dns 450 pps 0 pps src=10.0.0.2 q quit")
}

func TestEverySizeOfScreenIsFilledAndNotOverrun(t *testing.T) {
	var rules []policer.Rule
	for i := range 256 {
		rules = append(rules, policer.Rule{Name: fmt.Sprintf("r%d-%s", i, strings.Repeat("x", 30))})
	}
	m, engine := open(rules...)
	long := netip.MustParsePrefix("2001:db8:1111:2222:3333:4444:5555:6666/128")
	for second := range uint64(historyLength + 5) {
		engine.count(second*999_000, second)
		engine.flows = []policer.FlowStats{{Flow: policer.Flow{Fields: policer.PerFlow, Src: long, Dst: long, DstPort: 4242},
			Matched: packets(second)}}
		refresh(m, engine, int64(second))
	}
	if got := len(m.page.history.total.loads); got != historyLength {
		t.Errorf("%d loads kept, want %d", got, historyLength)
	}
	expect(t, m, "dport=4242")
	for range 300 {
		m.press("down")
	}
	expect(t, m, "r255-")
	for _, size := range []tea.WindowSizeMsg{{Width: 80, Height: 24}, {Width: 1, Height: 1},
		{Width: 30, Height: 8}, {Width: 400, Height: 600}} {
		m.Update(size)
		if width, height := lipgloss.Size(screen(m)); width != size.Width || height != size.Height {
			t.Errorf("drew %dx%d on %v", width, height, size)
		}
	}
}

func TestLeavingAPageEndsItsLoops(t *testing.T) {
	m, _ := open()
	left := m.page
	m.press("tab")
	expect(t, m, "eth?[2J1 (2 of 2)")
	for _, late := range []tea.Msg{statsRead{page: left}, flowsScanned{page: left}} {
		if _, next := m.Update(late); next != nil {
			t.Errorf("%T was followed up", late)
		}
	}
}

func TestAnErrorShowsUntilTheEngineIsBack(t *testing.T) {
	m, engine := open()
	if _, retry := m.Update(statsRead{page: m.page, err: errors.New("eth0 is gone")}); retry == nil {
		t.Error("gave up after one error")
	}
	expect(t, m, "eth0 is gone")
	refresh(m, engine, 1)
	expect(t, m, "q quit")
}

func BenchmarkScanMillionFlows(b *testing.B) {
	engine := &fakeEngine{}
	for host := range 1 << 20 {
		engine.flows = append(engine.flows, sourceFlow(host, 1, 0))
	}
	var meter flowMeter
	for b.Loop() {
		for i := range engine.flows {
			engine.flows[i].Matched.Packets += uint64(1 + i%1000)
		}
		meter.scan(engine, time.Now())
	}
}
