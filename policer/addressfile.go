package policer

import (
	"regexp"
	"strings"
	"unicode"
)

// looksLikeAddress tells a mistyped address from a title: it finds two dots among digits,
// a start of digits and a dot, or colons among hexadecimal digits that no time of day has.
var looksLikeAddress = regexp.MustCompile(`\d+\.\w+\.\w+\.\d|^\d[\d.,/]*$|::|(?i:[0-9a-f]{3,4}:[0-9a-f]+:)`)

// addAddressFile reads a list with an address or prefix on each line. It skips a title
// above them, comments after # or ;, and the quotes and empty cells of a spreadsheet.
func (rd *reader) addAddressFile(r *Rule, k *key, path string) error {
	text, err := rd.readFile(path)
	if err != nil {
		return err
	}
	at, found := place{file: path}, false
	for line := range strings.Lines(text) {
		at.line++
		line, err := listEntry(line)
		if err != nil {
			return at.wrap(err)
		}
		if line == "" || !found && !looksLikeAddress.MatchString(line) {
			continue
		}
		if err := rd.addAddress(r, k, line); err != nil {
			return at.wrap(err)
		}
		found = true
	}
	if !found {
		// A key without values would match every packet.
		return invalidf("%s lists no address: add one, or remove the rule", path)
	}
	return nil
}

// listEntry returns a line without its comment and what a spreadsheet puts around a cell.
func listEntry(line string) (string, error) {
	line, _, _ = strings.Cut(line, "#")
	line, remark, _ := strings.Cut(line, ";")
	if remark = trimCell(remark); remark != "" {
		if _, err := parsePrefix(remark); err == nil {
			return "", invalidf("%s follows a semicolon, which starts a comment: put each address on its own line, or use #", quote(remark))
		}
	}
	return trimCell(line), nil
}

func trimCell(text string) string {
	return strings.TrimFunc(text, func(r rune) bool { return unicode.IsSpace(r) || r == '"' || r == ',' || r == ';' })
}
