package policer

import (
	"errors"
	"io"
	"io/fs"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/weir/weir/internal/input"
	"github.com/weir/weir/internal/input/addrlist"
	"github.com/weir/weir/internal/keys"
)

// A reader turns the values of keys into rules, and reads the files that they name.
type reader struct {
	// folder is where relative names start. Empty is the working directory.
	folder string
	open   func(path string) (fs.File, error)
	note   input.Notes
	// rows, unless nil, is Parser.Rows.
	rows func(path string, rows int)
	// pipeSilence is how long a pipe may give no data.
	pipeSilence time.Duration
	// files has every file asked for, read or not.
	files     []string
	bytesRead int64
	held      tally
	// rates saves exact arithmetic on each row of an export, which has few different ones.
	rates map[string]Rate
}

func (p Parser) newReader(folder string) *reader {
	rd := &reader{folder: folder, note: p.Note, rows: p.Rows, pipeSilence: maxPipeSilence, rates: map[string]Rate{}}
	rd.open = rd.openFile
	return rd
}

func (rd *reader) reportRows(path string, rows int) {
	if rd.rows != nil {
		rd.rows(path, rows)
	}
}

// resolve returns the path of a file that a policy names.
func (rd *reader) resolve(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(rd.folder, name)
}

var errTooLarge = input.Errorf("a policy and its files hold at most %d MiB together", maxFileBytes>>20)

func (rd *reader) readFile(path string) (string, error) {
	if !slices.Contains(rd.files, path) {
		rd.files = append(rd.files, path)
	}
	text, err := rd.openAndDecode(path)
	if cause := (*fs.PathError)(nil); errors.As(err, &cause) {
		err = cause.Err
	}
	if err != nil {
		return "", input.Errorf("cannot read %s: %w", input.Quote(path), err)
	}
	return text, nil
}

func (rd *reader) openAndDecode(path string) (string, error) {
	file, err := rd.open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return "", err
	}
	return rd.decode(file, info.Size())
}

// decode turns UTF-8, or UTF-16 with a byte order mark, into text whose lines end in \n.
// The size is zero for a pipe. Knowing it saves copying a large text as it grows.
func (rd *reader) decode(source io.Reader, sizeBytes int64) (string, error) {
	room := maxFileBytes - rd.bytesRead
	if sizeBytes > room {
		return "", errTooLarge
	}
	var text plainText
	text.Grow(int(sizeBytes))
	limited := &io.LimitedReader{R: source, N: room + 1}
	if _, err := io.Copy(&text, transform.NewReader(limited, unicode.BOMOverride(unicode.UTF8.NewDecoder()))); err != nil {
		return "", err
	}
	if rd.bytesRead += room + 1 - limited.N; rd.bytesRead > maxFileBytes {
		return "", errTooLarge
	}
	return strings.ReplaceAll(strings.ReplaceAll(text.String(), "\r\n", "\n"), "\r", "\n"), nil
}

// plainText refuses a binary file, such as a capture, at its first zero byte.
type plainText struct{ strings.Builder }

func (t *plainText) Write(data []byte) (int, error) {
	if slices.Contains(data, 0) {
		return 0, input.Errorf("this is not plain text: save it as UTF-8 text (from a spreadsheet, as CSV)")
	}
	return t.Builder.Write(data)
}

// add gives a rule a value of a key. For a list, the text may hold several, parted by commas.
func (rd *reader) add(r *Rule, k *key, text string) error {
	if !k.IsList() {
		return input.Blame(k.Name, k.rule.add(r, text))
	}
	return eachItem(k.Key, text, func(item string) error {
		if k.Value != keys.Addresses {
			return k.rule.add(r, item)
		}
		m := &r.Match
		if k.negated {
			m = m.ownNot()
		}
		return rd.addAddressItem(keys.Values[[]netip.Prefix](k.match, m), item)
	})
}

// eachItem splits the text of a key that takes a list.
func eachItem(k keys.Key, text string, use func(item string) error) error {
	for item := range strings.SplitSeq(text, k.Separator()) {
		item = strings.TrimSpace(item)
		if item == "" {
			separator := strings.Replace(k.Separator(), ",", "comma", 1)
			return input.Blame(k.Name, input.Errorf("%s has an empty item: remove the spare %s", input.Quote(text), separator))
		}
		if err := use(item); err != nil {
			return input.Blame(k.Name, err)
		}
	}
	return nil
}

// addAddressItem is addAddresses that also takes @FILE.
func (rd *reader) addAddressItem(list *[]netip.Prefix, item string) error {
	if name, isFile := strings.CutPrefix(item, "@"); isFile {
		return rd.addAddressFile(list, rd.resolve(strings.TrimSpace(name)))
	}
	return rd.addAddresses(list, item)
}

// addAddresses extends a list by an address, a prefix or a range.
func (rd *reader) addAddresses(list *[]netip.Prefix, text string) error {
	prefixes, err := addrlist.Parse(text)
	if err != nil {
		return err
	}
	*list = append(*list, prefixes...)
	return rd.held.addPrefixes(len(prefixes))
}

// addToOverride gives an override the value of a key.
func (rd *reader) addToOverride(o *Override, k *key, text string) error {
	var field *Rate
	switch k.Name {
	case keyRate:
		field = &o.Rate
	case keyGuarantee:
		field = &o.Guarantee
	default:
		return input.Blame(k.Name, k.override.add(o, text))
	}
	if rate, known := rd.rates[text]; known {
		*field = rate
		return nil
	}
	if err := k.override.add(o, text); err != nil {
		return input.Blame(k.Name, err)
	}
	rd.rates[text] = *field
	return nil
}

// addFlows gives an override of the rule the flows that a text names.
func (rd *reader) addFlows(r *Rule, o *Override, text string) error {
	names := splitFlows(text, r.Per)
	if err := rd.held.addOverrides(len(names)); err != nil {
		return err
	}
	for _, name := range names {
		f, err := r.parseFlowAsWritten(name)
		if err != nil {
			return err
		}
		o.Flows = append(o.Flows, f)
	}
	return nil
}

// addAddressFile reads a list that has an address, a prefix or a range on each line.
func (rd *reader) addAddressFile(list *[]netip.Prefix, path string) error {
	text, err := rd.readFile(path)
	if err != nil {
		return err
	}
	at, rows := input.Place{File: path}, 0
	var skipped input.Skips
	for line := range strings.Lines(text) {
		at.Line++
		addresses, rest, err := addrlist.SplitLine(strings.TrimSpace(line), rows > 0)
		if err == nil && addresses != "" {
			rows++
			err = rd.addAddresses(list, addresses)
		}
		if err != nil {
			return at.Wrap(err)
		}
		skipped.Add(at, rest)
	}
	if rows == 0 {
		// A key without values would match every packet.
		return input.Errorf("%s lists no address: add one, or remove the rule", input.Place{File: path})
	}
	rd.reportRows(path, rows)
	rd.note.Skipped(skipped, "text that is not an address on", "line", "put # before a remark")
	return nil
}
