package state

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"

	"github.com/weir/weir/policer"
)

// The kinds of copy.
const (
	policyKind = "policy"
	hostKind   = "host"
	bansKind   = "bans"
	rowsKind   = "rows"
)

// SavePolicy keeps a policy whole, with all that it took from other files.
func (f Folder) SavePolicy(key string, p *policer.Policy) error {
	body, err := p.MarshalBinary()
	if err != nil {
		return err
	}
	return file{f, policyKind, key}.write(body)
}

// Policy returns what SavePolicy kept, or nil.
func (f Folder) Policy(key string) (saved *policer.Policy, err error) {
	err = file{f, policyKind, key}.read(func(body []byte) error {
		p := new(policer.Policy)
		if err := p.UnmarshalBinary(body); err != nil {
			return err
		}
		saved = p
		return nil
	})
	return saved, err
}

// SaveRows keeps the number of rows that each of a policy's files had. Without any it leaves no file.
func (f Folder) SaveRows(key string, rows map[string]int) error {
	if len(rows) == 0 {
		return file{f, rowsKind, key}.remove()
	}
	body, err := json.Marshal(rows)
	if err != nil {
		return err
	}
	return file{f, rowsKind, key}.write(body)
}

// Rows returns what SaveRows kept, or nil.
func (f Folder) Rows(key string) (rows map[string]int, err error) {
	err = file{f, rowsKind, key}.read(func(body []byte) error { return json.Unmarshal(body, &rows) })
	return rows, err
}

// SaveHostFile keeps the text of a host file.
func (f Folder) SaveHostFile(key string, text []byte) error {
	return file{f, hostKind, key}.write(text)
}

// HostFile returns what SaveHostFile kept, or nil.
func (f Folder) HostFile(key string) (text []byte, err error) {
	err = file{f, hostKind, key}.read(func(body []byte) error {
		text = body
		return nil
	})
	return text, err
}

// Bans is a copy of an attachment's bans.
type Bans struct {
	// List is the number of the list in the kernel that they were copied from.
	List uint64
	Bans []policer.Ban
}

// SaveBans keeps the bans. Without any it leaves no file, since interfaces come and go by the thousand.
func (f Folder) SaveBans(key string, b Bans) error {
	if len(b.Bans) == 0 {
		return file{f, bansKind, key}.remove()
	}
	body := fmt.Appendln(nil, b.List)
	for _, ban := range b.Bans {
		body = append(append(body, ban.String()...), '\n')
	}
	return file{f, bansKind, key}.write(body)
}

// Bans returns what SaveBans kept, or the zero value.
func (f Folder) Bans(key string) (saved Bans, err error) {
	err = file{f, bansKind, key}.read(func(body []byte) error {
		number, lines, _ := bytes.Cut(body, []byte("\n"))
		list, err := strconv.ParseUint(string(number), 10, 64)
		if err != nil {
			return errors.New("its list has no number")
		}
		bans, err := policer.Parser{}.ReadBans(bytes.NewReader(lines), "its list")
		if err == nil {
			saved = Bans{list, bans}
		}
		return err
	})
	return saved, err
}
