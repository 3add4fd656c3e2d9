package policer

import "strconv"

// A binding ties a key to a field of T, such as Rule or Override.
type binding[T any] struct {
	// add reads one value. It replaces the field's value, or extends its list.
	add func(*T, string) error
	// values spells a field that is set, in a way that add reads back.
	values func(*T) []string
	isSet  func(*T) bool
	clear  func(*T)
}

// one binds a field that holds one value, and whose zero value is the default.
func one[T any, V comparable](field func(*T) *V, parse func(string) (V, error), format func(V) string) *binding[T] {
	var zero V
	return &binding[T]{
		add: func(t *T, text string) error {
			value, err := parse(text)
			if err == nil {
				*field(t) = value
			}
			return err
		},
		values: func(t *T) []string { return []string{format(*field(t))} },
		isSet:  func(t *T) bool { return *field(t) != zero },
		clear:  func(t *T) { *field(t) = zero },
	}
}

// many binds a field that holds a list.
func many[T, V any](field func(*T) *[]V, parse func(string) (V, error), format func(V) string) *binding[T] {
	return &binding[T]{
		add: func(r *T, text string) error {
			value, err := parse(text)
			if err == nil {
				*field(r) = append(*field(r), value)
			}
			return err
		},
		values: func(r *T) []string {
			texts := make([]string, len(*field(r)))
			for i, value := range *field(r) {
				texts[i] = format(value)
			}
			return texts
		},
		isSet: func(r *T) bool { return len(*field(r)) > 0 },
		clear: func(r *T) { *field(r) = nil },
	}
}

func boolean[T any](field func(*T) *bool) *binding[T] {
	return one(field, parseBool, strconv.FormatBool)
}

// question binds a match key for which false differs from not asking.
func question(field func(*Rule) **bool) *binding[Rule] {
	parse := func(text string) (*bool, error) {
		answer, err := parseBool(text)
		return &answer, err
	}
	return one(field, parse, func(answer *bool) string { return strconv.FormatBool(*answer) })
}

// either binds a bool that is spelled as one of two words.
func either[T any](field func(*T) *bool, no, yes string) *binding[T] {
	parse := func(text string) (bool, error) {
		i, err := parseChoice("value", text, []string{no, yes})
		return i == 1, err
	}
	return one(field, parse, func(on bool) string { return map[bool]string{false: no, true: yes}[on] })
}

func named[T any](field func(*T) *string) *binding[T] {
	return one(field, parseName, func(name string) string { return name })
}

func number[T any](field func(*T) *int, least, most int) *binding[T] {
	return one(field, func(text string) (int, error) { return parseNumber(text, least, most) }, strconv.Itoa)
}

// perBinding gathers a list of fields into one set.
func perBinding() *binding[Rule] {
	b := one(func(r *Rule) *Fields { return &r.Per }, parseFields, Fields.String)
	b.add = func(r *Rule, text string) error {
		fields, err := parseFields(text)
		r.Per |= fields
		return err
	}
	b.values = func(r *Rule) []string {
		if r.Per == PerFlow {
			return []string{r.Per.String()}
		}
		return r.Per.names()
	}
	return b
}
