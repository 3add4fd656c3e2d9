package live

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/policer"
)

const soon, late = "2100-01-01T00:00:00Z", "2101-01-01T00:00:00Z"

func parse(t *testing.T, rules string) *policer.Policy {
	t.Helper()
	p, err := policer.Parse([]byte("rules: [" + rules + "]"))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// change reads a short form: "set r flow=10.0.0.1 rate=5pps owner=ann".
func change(text string) policer.Change {
	words := strings.Fields(text)
	c := policer.Change{Op: policer.Op(words[0]), Rule: strings.Trim(words[1], "*")}
	for _, word := range words[2:] {
		switch key, value, _ := strings.Cut(word, "="); key {
		case "flow":
			c.Flow = value
		case "owner":
			c.Owner = value
		case "only":
			c.Only = policer.Layer(value)
		case "before":
			c.Before = value
		default:
			if c.Keys == nil {
				c.Keys = map[string]string{}
			}
			c.Keys[key] = value
		}
	}
	return c
}

// A model is an attachment without the kernel: a file, the running policy and the saved entries.
type model struct {
	file, running *policer.Policy
	saved         map[Subject][]Entry
	seq           int64
	now           time.Time
	lastLog       *Log
	notes         []string
	ended         []policer.Change
}

func newModel(file *policer.Policy) *model {
	return &model{file: file, running: file, saved: map[Subject][]Entry{}, now: time.Now()}
}

func (m *model) Entries(subjects ...Subject) (entries [][]Entry, err error) {
	for _, s := range subjects {
		entries = append(entries, m.saved[s])
	}
	return entries, nil
}

func (m *model) AllEntries() (map[Subject][]Entry, error) { return maps.Clone(m.saved), nil }
func (m *model) log() *Log                                { return NewLog(m, m.seq, m.now) }

func (m *model) save(log *Log, running *policer.Policy) {
	_, after := log.Changed()
	maps.Copy(m.saved, after)
	m.seq, m.running, m.lastLog = log.LastSeq(), running, log
}

// apply changes nothing if it fails.
func (m *model) apply(changes ...policer.Change) error {
	log := m.log()
	editor := NewEditor(m.running, log, policer.Parser{})
	editor.Expect(changes)
	for i := range changes {
		if err := changes[i].Validate(); err != nil {
			return err
		}
		editor.HasMore = i < len(changes)-1
		if err := editor.Apply(&changes[i]); err != nil {
			return err
		}
	}
	next, err := editor.Policy()
	if err == nil {
		err = next.Validate()
	}
	if err == nil && editor.NeedsReplay {
		next, _, err = log.Replay(m.file)
	}
	if err == nil {
		m.notes = editor.Notes
		m.save(log, next)
	}
	return err
}

func (m *model) replay(log *Log, file *policer.Policy, ended []policer.Change) error {
	next, misfits, err := log.Replay(file)
	if err == nil {
		m.file, m.ended = file, slices.Concat(ended, misfits)
		m.save(log, next)
	}
	return err
}

func (m *model) reload(file *policer.Policy) error {
	log := m.log()
	return m.replay(log, file, log.Reload(m.file, file))
}

func (m *model) revert(owner string) error {
	log := m.log()
	return m.replay(log, m.file, log.Revert(owner))
}

func lines(changes []policer.Change) string {
	var all []string
	for _, c := range changes {
		all = append(all, c.String())
	}
	return strings.Join(all, "\n")
}

// meaning spells a policy so that two which give the same verdicts have the same text, however their
// overrides are ordered and joined, and wherever a block is written.
func meaning(p *policer.Policy) string {
	text := fmt.Sprintln(policyKeys(p))
	for i := range p.Rules {
		r := &p.Rules[i]
		pools := slices.SortedFunc(slices.Values(r.Pools), func(a, b policer.Pool) int { return strings.Compare(a.Name, b.Name) })
		text += fmt.Sprintln(r.Name, ruleKeys(r), pools)
		x := newOverrides(r.Overrides, newSpeller())
		var flows []string
		for _, f := range slices.Collect(maps.Keys(x.flows)) {
			if line := meaningOf(x, x.target(f)); line != "" {
				flows = append(flows, fmt.Sprintf("  %v %s\n", f, line))
			}
		}
		slices.Sort(flows)
		text += strings.Join(flows, "")
	}
	return text
}

func meaningOf(x *overrides, t *target) (line string) {
	all := *t
	if !all.layers[timed].exists() {
		all.keepBlock(all.layers[lasting])
	}
	all.keepBlock(all.layers[timed])
	if name := t.layers[lasting].terms[group]; name != "" && x.group(name).layers[blocking].exists() {
		all.cover(x.group(name).layers[blocking].until)
	}
	if t.isGroup() {
		all.layers[lasting], all.layers[blocking] = override{}, override{}
	}
	for l, o := range all.layers {
		if l != int(blocking) {
			o.terms[block] = ""
		}
		if o.exists() {
			line += fmt.Sprint(x.effective(o.terms).keys(), o.until.Year())
		}
	}
	return line
}
