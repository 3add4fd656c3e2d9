package policer

import (
	"regexp"
	"strings"
	"unicode"
)

var (
	// meantAsAddress tells a mistyped first address from a title, by its dots or colons,
	// or as the long number that a spreadsheet has made of it.
	meantAsAddress = regexp.MustCompile(`\d\.\d+\.\d+\.\d|^\d+\.\d|^\S+\.\S+$|::|^[[:xdigit:]]+:\w|^"?[\d.,]{7}`)
	// meantAsExtent finds a prefix length or the rest of a range that stands apart from its address.
	meantAsExtent = regexp.MustCompile(`^(/|-\d|\d{1,3}$)`)
)

// addAddressFile reads a list with an address or prefix at the start of each line.
// It skips a title above them, and comments and remarks beside them.
func (rd *reader) addAddressFile(r *Rule, k *key, path string) error {
	text, err := rd.readFile(path)
	if err != nil {
		return err
	}
	at, found := place{file: path}, false
	for line := range strings.Lines(text) {
		at.line++
		line, _, _ = strings.Cut(line, "#")
		line = strings.TrimSpace(line)
		words := strings.FieldsFunc(line, isListSeparator)
		// Some published lists start comments with a semicolon.
		if len(words) == 0 || line[0] == ';' || !found && !meantAsAddress.MatchString(line) {
			continue
		}
		if err := checkRemark(words); err != nil {
			return at.wrap(err)
		}
		if err := rd.addAddress(r, k, words[0]); err != nil {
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

func isListSeparator(r rune) bool { return unicode.IsSpace(r) || r == '"' || r == ',' || r == ';' }

// checkRemark refuses a line whose words after the first may be meant as more than a remark.
func checkRemark(words []string) error {
	for i, word := range words[1:] {
		switch {
		case isPrefix(word) && !isPrefix(words[0]):
			return invalidf("%s stands before the address %s: put the addresses in the first column", quote(words[0]), word)
		case isPrefix(word), i == 0 && meantAsExtent.MatchString(word) && isPrefix(words[0]):
			return invalidf("%s follows the address: write one address or prefix a line, like 192.0.2.0/24, and # before a remark", quote(word))
		}
	}
	return nil
}

func isPrefix(word string) bool {
	_, err := parsePrefix(word)
	return err == nil
}
