package store

import (
	"encoding/json"
	"errors"
	"reflect"
	"testing"

	"github.com/weir/weir/internal/live"
)

func TestRowsThatAreAlikeKeepTheirOwnEntries(t *testing.T) {
	const rest = `,"kind":"set","owner":"cli","keys":{"rate":"1pps"}}`
	texts := []string{
		`[{"seq":1` + rest + `]`, `[{"seq":2` + rest + `]`, `[{"seq":3` + rest + `,{"seq":4` + rest + `]`,
		`[{"before":"r"` + rest + `]`, `[{"seq":5` + rest + `]`,
	}
	decoder, q := entryDecoder{}, new(queries)
	got, want := make([][]live.Entry, len(texts)), make([][]live.Entry, len(texts))
	for i, text := range texts {
		got[i] = decoder.decode(q, text)
		q.fail(json.Unmarshal([]byte(text), &want[i]))
	}
	if q.err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %v with the error %v, want %v", got, q.err, want)
	}
	if decoder.decode(q, `[{"seq":x`+rest+`]`); !errors.Is(q.err, ErrDamaged) {
		t.Errorf("a damaged row gave the error %v", q.err)
	}
}
