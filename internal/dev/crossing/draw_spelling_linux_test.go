package crossing

import (
	"encoding/csv"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/weir/weir/internal/keys"
	"github.com/weir/weir/policer"
)

// A speller writes policies and edits in the forms that an operator has: inline, or in lists and CSV files.
type speller struct {
	*draw
	// exports, unless nil, is told by rule of the CSV files that can be rewritten without a change to the policy file.
	exports map[string]string
	// newFile saves a file under a name that no other has, and returns that.
	newFile func(extension, text string) string
}

func (s speller) policyFile(p *policy) string {
	p = p.clone()
	for _, r := range p.rules {
		r.keys = s.withLists(r.keys)
		// An override of less than a /64 says as much.
		isNarrow := func(o override) bool { return max(o.flow.Src.Bits(), o.flow.Dst.Bits()) > 64 }
		isImplied := r.per() != policer.PerFlow && slices.ContainsFunc(r.overrides, isNarrow) && s.chance(2)
		if isImplied {
			r.keys.remove("prefix6")
		}
		if len(r.pools) > 0 && s.chance(2) {
			r.keys["pools-file"], r.pools = s.poolsFile(r.pools), nil
		}
		if len(r.overrides) > 0 && s.chance(2) {
			r.keys["overrides-file"], r.overrides = s.overridesFile(r.overrides), nil
			if path := r.keys["overrides-file"]; s.exports != nil && !isImplied && strings.HasSuffix(path, ".csv") {
				s.exports[r.name] = path
			}
		}
	}
	return p.text()
}

func (s speller) withLists(given settings) settings {
	spelled := maps.Clone(given)
	for _, name := range given.names() {
		if keysByName[name].Value == keys.Addresses && given.has(name) && s.chance(3) {
			spelled[name] = "@" + s.newFile(".txt", strings.ReplaceAll(given[name], ",", "\n")+"\n")
		}
	}
	return spelled
}

func (s speller) overridesFile(overrides []override) string {
	return s.csvFile("flow", rowsOf(overrides))
}

func (s speller) poolsFile(pools []settings) string { return s.csvFile("name", pools) }

func rowsOf(overrides []override) (rows []settings) {
	for _, o := range overrides {
		row := settings{"flow": o.flow.String()}
		maps.Copy(row, o.keys)
		rows = append(rows, row)
	}
	return rows
}

// csvFile returns a value of a key that names a file: a plain one, or an export with titles of its own.
func (s speller) csvFile(subject string, rows []settings) string {
	isExport := s.chance(2)
	text, columns := table(subject, rows, isExport)
	path := s.newFile(".csv", text)
	if !isExport {
		return path
	}
	return fmt.Sprintf("{path: %s, columns: %s, unit: kB/day, min-rows: %d}", path, object(columns), len(rows))
}

// table returns a CSV file and, for an export, which of its columns has which key.
func table(subject string, rows []settings, isExport bool) (string, []string) {
	used := settings{}
	for _, row := range rows {
		used.merge(row)
	}
	delete(used, subject)
	// A file needs a second column, even an empty one.
	if len(used) == 0 {
		used["pool"] = ""
	}
	names := append([]string{subject}, used.names()...)
	titles := make([]string, len(names))
	var columns []string
	for i, name := range names {
		titles[i] = name
		if isExport {
			titles[i] = "Their " + name
			columns = append(columns, name+": "+titles[i])
		}
	}
	lines := [][]string{titles}
	for _, row := range rows {
		var cells []string
		for _, name := range names {
			cell := row[name]
			if isExport && (name == "rate" || name == "guarantee" || name == "total") {
				cell = strings.TrimSuffix(cell, "000B/day")
			}
			cells = append(cells, cell)
		}
		lines = append(lines, cells)
	}
	var text strings.Builder
	_ = csv.NewWriter(&text).WriteAll(lines)
	return text.String(), columns
}

// words returns an edit as a line of a batch has it.
func (s speller) words(e edit) []string {
	words := []string{"set", e.rule}
	if e.unset {
		words[0] = "unset"
	}
	if e.revert {
		words[0] = "revert"
	}
	if e.rule == "" {
		words = words[:1]
	}
	words = append(words, ownerFlag(e.owner)...)
	for _, flow := range e.flows {
		words = append(words, "--flow", flow.String())
	}
	given := s.withLists(e.keys)
	for _, name := range given.names() {
		switch {
		case given.clears(name):
			words = append(words, "--clear", name)
		case name == "until" && e.lifetime != "":
			words = append(words, "--for", e.lifetime)
		default:
			words = append(words, "--"+name+"="+given[name])
		}
	}
	for _, pool := range e.pools {
		value := "name=" + pool["name"]
		for _, name := range pool.names() {
			if name != "name" {
				value += "," + strings.TrimSuffix(name+"="+pool[name], "=true")
			}
		}
		words = append(words, "--pools", value)
	}
	if e.overrides != nil {
		words = append(words, "--overrides-file", s.overridesFile(e.overrides))
	}
	if e.before != "" {
		words = append(words, "--before", e.before)
	}
	return words
}

func ownerFlag(owner string) []string {
	if owner == "" {
		return nil
	}
	return []string{"--owner", owner}
}
