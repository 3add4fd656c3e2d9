package report

import (
	"bufio"
	_ "embed"
	"fmt"
	"html/template"
	"strings"

	"github.com/weir/weir/internal/display"
	"github.com/weir/weir/internal/explain"
	"github.com/weir/weir/internal/trial"
	"github.com/weir/weir/policer"
)

//go:embed page.html
var pageTemplate string

const (
	ruleChartHeight, flowChartHeight = 200, 110
	flowChartsPerRule                = 3
)

type page struct {
	*trial.Result
	Captures, Interval string
	Sections           []section
}

// A section is the part of the page about one rule.
type section struct {
	Name, Meaning string
	Charts        []chart
}

// Finish writes the page.
func (r *Recorder) Finish(result *trial.Result) error {
	layout, err := template.New("page").Parse(pageTemplate)
	if err != nil {
		return err
	}
	unit, unitName := timeUnit(r.width)
	p := page{Result: result, Captures: strings.Join(r.captures, ", "), Interval: fmt.Sprint(int64(r.width/unit), " ", unitName)}
	if len(r.captures) > 3 {
		p.Captures = fmt.Sprintf("%s and %d more", r.captures[0], len(r.captures)-1)
	}
	for i := range r.rules {
		rule := &result.Policy.Rules[i]
		p.Sections = append(p.Sections, section{rule.Name, explain.Rule(*rule), r.charts(i, rule, &result.Tallies[i])})
	}
	out := bufio.NewWriter(r.out)
	if err := layout.Execute(out, p); err != nil {
		return err
	}
	return out.Flush()
}

// charts draws all of a rule's traffic and then its worst flows, since it is a single
// flow that can be held against the limit.
func (r *Recorder) charts(index int, rule *policer.Rule, tally *trial.Tally) []chart {
	all := &r.rules[index]
	if all.packets == 0 {
		return nil
	}
	f := frame{intervals: r.intervals, width: r.width, inBytes: all.inBytes}
	if limits(rule) {
		units, nanos := rule.Rate.Ratio()
		f.limit, f.limitLabel = float64(units)/float64(nanos)*1e9, "limit "+rule.Rate.String()
		if rule.Per != policer.PerAll {
			f.limitLabel += " for each flow"
		}
		if len(rule.Overrides) > 0 {
			f.limitLabel += " without an override"
		}
	}
	charts := []chart{f.draw(all.series, ruleChartHeight)}
	charts[0].Title = "All that the rule matched"
	if all.keys.Fields == 0 {
		return charts
	}
	for rank, worst := range tally.Worst[:min(len(tally.Worst), flowChartsPerRule)] {
		// The busiest flow is worth a chart even if it kept to the limit: it shows the margin.
		if worst.Flow.Group != "" || rank > 0 && worst.Exceeded.Packets == 0 {
			continue
		}
		key, _ := all.keys.Cover(&worst.Flow)
		flow := r.followed[flowKey{index, key}]
		if flow == nil {
			continue
		}
		c := f.draw(flow.series, flowChartHeight)
		c.Title = worst.Flow.String()
		c.Remark = fmt.Sprintf("%s of %s exceeded", display.Count(worst.Exceeded.Packets), display.Counted(worst.Matched.Packets, "packet"))
		if flow.packets < worst.Matched.Packets {
			c.Remark += fmt.Sprintf("; only the last %s are drawn", display.Count(flow.packets))
		}
		charts = append(charts, c)
	}
	return charts
}
