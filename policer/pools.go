package policer

import (
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/weir/weir/internal/input"
)

var shareNames = []string{"equal", "by-rate"}

func parseShare(text string) (Share, error) {
	i, err := parseChoice("share", text, shareNames)
	return Share(i), err
}

// String returns the share as a policy spells it.
func (s Share) String() string { return formatChoice(uint8(s), shareNames) }

// poolKeys has the keys of a pool in the order in which they are written, and poolBindings their fields.
var (
	poolKeys     = []string{"name", keyTotal, keyTotalBurst, keyPool}
	poolBindings = []*binding[Pool]{
		named(func(p *Pool) *string { return &p.Name }),
		one(func(p *Pool) *Rate { return &p.Total }, parseRate, Rate.String),
		one(func(p *Pool) *Burst { return &p.TotalBurst }, parseBurst, Burst.String),
		named(func(p *Pool) *string { return &p.Pool }),
	}
)

// set gives a key a value. An empty one restores the default.
func (p *Pool) set(name, value string) error {
	i, err := parseChoice("key of a pool", name, poolKeys)
	if err != nil {
		return err
	}
	if value == "" {
		poolBindings[i].clear(p)
		return nil
	}
	return input.Blame(name, poolBindings[i].add(p, value))
}

// settings yields the keys that are set, with their values.
func (p *Pool) settings() iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		for i, b := range poolBindings {
			if b.isSet(p) && !yield(poolKeys[i], b.values(p)[0]) {
				return
			}
		}
	}
}

// String returns the pool as [Rule.Set] takes it, such as name=north,total=400mbit.
func (p Pool) String() string {
	var parts []string
	for name, value := range p.settings() {
		if strings.ContainsAny(value, `,"`) {
			value = strconv.Quote(value)
		}
		parts = append(parts, name+"="+value)
	}
	return strings.Join(parts, ",")
}

// poolsBinding binds the pools as a flag spells them.
func poolsBinding() *binding[Rule] {
	b := many(func(r *Rule) *[]Pool { return &r.Pools }, nil, Pool.String)
	b.add = (*Rule).changePools
	return b
}

// changePools adds, changes and removes the pools that a text names, in a copy of the list.
func (r *Rule) changePools(text string) error {
	pools := slices.Clone(r.Pools)
	index := make(map[string]int, len(pools))
	for i := range pools {
		index[pools[i].Name] = i
	}
	given := map[string]bool{}
	var pool *Pool
	for text != "" {
		name, value, rest, err := cutSetting(text)
		text = rest
		switch {
		case err != nil:
		case name == "name" && given[value]:
			err = input.Errorf("two pools are named %s: give each once", input.Quote(value))
		case name == "name":
			i, known := index[value]
			if !known {
				i, pools = len(pools), append(pools, Pool{Name: value})
			}
			pool, given[value], err = &pools[i], true, input.Blame(name, checkName(value))
		case pool == nil:
			err = input.Errorf("a pool starts with its name: write it like name=north,total=400mbit")
		case name == "remove" && value == "":
			if _, known := index[pool.Name]; !known {
				return unknownPool(pool.Name, r.Pools)
			}
			*pool, pool = Pool{}, nil
		default:
			err = pool.set(name, value)
		}
		if err != nil {
			return err
		}
	}
	r.Pools = slices.DeleteFunc(pools, func(p Pool) bool { return p == Pool{} })
	if len(r.Pools) == 0 {
		r.Pools = nil
	}
	return nil
}

// cutSetting takes the first of a list like name="a, b",total=1mbit.
func cutSetting(text string) (name, value, rest string, err error) {
	first, rest, _ := strings.Cut(text, ",")
	name, value, _ = strings.Cut(first, "=")
	value = strings.TrimSpace(value)
	if strings.HasPrefix(value, `"`) {
		rest = strings.TrimSpace(text[len(name)+1:])
		quoted, err := strconv.QuotedPrefix(rest)
		after, more, _ := strings.Cut(rest[len(quoted):], ",")
		if err != nil || strings.TrimSpace(after) != "" {
			return "", "", "", input.Errorf("%s does not end at a closing quote: put quotes around the whole value", input.Quote(first))
		}
		value, _ = strconv.Unquote(quoted)
		rest = more
	}
	return strings.ToLower(strings.TrimSpace(name)), value, rest, nil
}
