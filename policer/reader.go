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

	"github.com/weir/weir/internal/keys"
)

// A reader turns the values of keys into rules, and reads the files that they name.
type reader struct {
	// folder is where relative names start. Empty is the working directory.
	folder string
	open   func(path string) (fs.File, error)
	// note, unless nil, is told what is skipped or waited for.
	note func(string)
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
	rd := &reader{folder: folder, note: p.Note, pipeSilence: maxPipeSilence, rates: map[string]Rate{}}
	rd.open = rd.openFile
	return rd
}

// resolve returns the path of a file that a policy names.
func (rd *reader) resolve(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(rd.folder, name)
}

var errTooLarge = invalidf("a policy and its files hold at most %d MiB together", maxFileBytes>>20)

func (rd *reader) readFile(path string) (string, error) {
	if !slices.Contains(rd.files, path) {
		rd.files = append(rd.files, path)
	}
	data, err := rd.readBytes(path)
	if cause := (*fs.PathError)(nil); errors.As(err, &cause) {
		err = cause.Err
	}
	if err != nil {
		return "", invalidf("cannot read %s: %w", quote(path), err)
	}
	text, err := decode(data)
	return text, place{file: path}.wrap(err)
}

func (rd *reader) readBytes(path string) ([]byte, error) {
	file, err := rd.open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	room := maxFileBytes - rd.bytesRead
	if info, err := file.Stat(); err == nil && info.Size() > room {
		return nil, errTooLarge
	}
	data, err := io.ReadAll(io.LimitReader(file, room+1))
	if rd.bytesRead += int64(len(data)); rd.bytesRead > maxFileBytes {
		return nil, errTooLarge
	}
	return data, err
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// decode turns UTF-8, or UTF-16 with a byte order mark, into text whose lines end in \n.
func decode(data []byte) (string, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), data)
	if err != nil || slices.Contains(data, 0) {
		return "", invalidf("this is not plain text: save it as UTF-8 text (from a spreadsheet, as CSV)")
	}
	return lineEnds.Replace(string(data)), nil
}

// add gives a rule a value of a key. For a list, the text may hold several, parted by commas.
func (rd *reader) add(r *Rule, k *key, text string) error {
	if !k.IsList() {
		return blame(k.Name, k.rule.add(r, text))
	}
	for item := range strings.SplitSeq(text, ",") {
		var err error
		switch item = strings.TrimSpace(item); {
		case item == "":
			err = invalidf("%s has an empty item: remove the spare comma", quote(text))
		case k.Value != keys.Addresses:
			err = k.rule.add(r, item)
		case item[0] == '@':
			err = rd.addAddressFile(r, k, rd.resolve(strings.TrimSpace(item[1:])))
		default:
			err = rd.addAddresses(r, k, item)
		}
		if err != nil {
			return blame(k.Name, err)
		}
	}
	return nil
}

// addAddresses gives a rule's src or dst an address, a prefix or a range.
func (rd *reader) addAddresses(r *Rule, k *key, text string) error {
	prefixes, err := parseAddresses(text)
	if err != nil {
		return err
	}
	list := keys.Values[[]netip.Prefix](k.match, &r.Match)
	*list = append(*list, prefixes...)
	return rd.held.addPrefixes(len(prefixes))
}

// addToOverride gives an override the value of a key.
func (rd *reader) addToOverride(o *Override, k *key, text string) error {
	if k.Name != keyRate {
		return blame(k.Name, k.override.add(o, text))
	}
	if rate, known := rd.rates[text]; known {
		o.Rate = rate
		return nil
	}
	if err := k.override.add(o, text); err != nil {
		return blame(k.Name, err)
	}
	rd.rates[text] = o.Rate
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
