package yamldoc

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/weir/weir/internal/input"
)

var (
	// bareIPv6 finds the addresses whose colons YAML takes for its own.
	bareIPv6 = regexp.MustCompile(`[\s\[,]::|::([\s\],}]|$)`)
	// errorLine finds the line in the library's errors, which have no fields.
	errorLine = regexp.MustCompile(`^yaml: line (\d+):`)
)

// explain says what the library found wrong with a text that stands below so many lines of its file.
func explain(err error, text string, linesAbove int) error {
	says := func(part string) bool { return strings.Contains(err.Error(), part) }
	advice := "check the indentation, and that each key has a colon and a space after it"
	switch {
	case strings.HasPrefix(text, "```"), strings.Contains(text, "\n```"):
		advice = "remove the ``` lines that came with it from a Markdown page"
	case says("cannot start any token"), says("tab character"):
		advice = "indent with spaces, not tabs, and put quotes around a value that starts with @, % or `"
	case says("max depth"):
		advice = "it is nested too deeply"
	case says("unknown anchor"), says("alphabetic or numeric"):
		advice = "a value that starts with * must repeat one that & named earlier, and is no wildcard; " +
			"put quotes around text that starts with * or &"
	case says("control characters"):
		advice = "the text has control characters, as if copied from a terminal, so remove them"
	case says("escape"), says("hexdecimal"):
		advice = "between double quotes a backslash starts an escape, so use single quotes"
	case says("end of stream"), says("document indicator"):
		advice = "a quote is never closed"
	case strings.Contains(text, "\u00a0"):
		advice = "the text has no-break spaces, as if copied from a web page, so replace them with plain ones"
	case says("could not find expected ':'"):
		advice = "write each key like rate: 10mbit, with a space after the colon"
	case says("expected ',' or"), says("node content"):
		advice = "check that each [ and { is closed, and that commas part the items"
	}
	if (says("did not find") || says("not allowed in this")) && bareIPv6.MatchString(text) {
		advice += `; put quotes around an IPv6 address that starts or ends with ::, like "::1"`
	}
	found := errorLine.FindStringSubmatch(err.Error())
	if found == nil {
		return input.Errorf("not valid YAML: %s", advice)
	}
	line, _ := strconv.Atoi(found[1])
	return input.Errorf("not valid YAML at or below line %d: %s", linesAbove+line, advice)
}
