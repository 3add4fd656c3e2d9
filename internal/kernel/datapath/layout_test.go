//go:build linux

package datapath

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"testing"

	"github.com/cilium/ebpf/btf"

	"github.com/weir/weir/internal/core/classify"
	"github.com/weir/weir/internal/core/compile"
	"github.com/weir/weir/internal/core/share"
	"github.com/weir/weir/internal/core/table"
)

// sharedTypes are those that one program hands to the next.
var sharedTypes = map[string]reflect.Type{
	"entry": reflect.TypeFor[table.Entry](), "tail": reflect.TypeFor[table.Tail](), "ring": reflect.TypeFor[table.Ring](),
	"set": reflect.TypeFor[table.Header](), "limit": reflect.TypeFor[compile.Limit](), "rule": reflect.TypeFor[compile.Rule](),
	"totals": reflect.TypeFor[table.Totals](), "rule_counters": reflect.TypeFor[ruleCounters](),
	"pool": reflect.TypeFor[compile.Pool](), "pool_bucket": reflect.TypeFor[share.Bucket](), "lease": reflect.TypeFor[share.Lease](),
}

var privateTypes = map[string]reflect.Type{
	"config": reflect.TypeFor[config](), "probe": reflect.TypeFor[probe](), "range": reflect.TypeFor[classify.Range](),
	"override": reflect.TypeFor[override](), "override_key": reflect.TypeFor[compile.OverrideKey](),
	"journal": reflect.TypeFor[journalHeader](), "shape": reflect.TypeFor[table.Mask](),
	"ban_key": reflect.TypeFor[compile.BanKey](), "ban_end": reflect.TypeFor[banEnd](), "ban_filter": reflect.TypeFor[banFilter](),
	"capture": reflect.TypeFor[capture](), "sample": reflect.TypeFor[sample](),
	"hint_row": reflect.TypeFor[compile.HintRow](), "pattern": reflect.TypeFor[classify.Pattern](),
}

// A scalar is the place of one number in a structure.
type scalar struct{ offset, size int }

func goScalars(t reflect.Type, offset int) (scalars []scalar) {
	switch t.Kind() {
	case reflect.Struct:
		for field := range t.Fields() {
			if field.Name != "_" {
				scalars = append(scalars, goScalars(field.Type, offset+int(field.Offset))...)
			}
		}
	case reflect.Array:
		for i := range t.Len() {
			scalars = append(scalars, goScalars(t.Elem(), offset+i*int(t.Elem().Size()))...)
		}
	default:
		scalars = []scalar{{offset, int(t.Size())}}
	}
	return scalars
}

func cScalars(t btf.Type, offset int) (scalars []scalar) {
	size, _ := btf.Sizeof(t)
	switch t := btf.UnderlyingType(t).(type) {
	case *btf.Struct:
		for _, member := range t.Members {
			scalars = append(scalars, cScalars(member.Type, offset+int(member.Offset.Bytes()))...)
		}
	case *btf.Array:
		for i := range int(t.Nelems) {
			scalars = append(scalars, cScalars(t.Type, offset+i*size/int(t.Nelems))...)
		}
	default:
		scalars = []scalar{{offset, size}}
	}
	return scalars
}

func TestGoTypesHaveTheLayoutOfTheirTwins(t *testing.T) {
	spec, err := tcSpec()
	if err != nil {
		t.Fatal(err)
	}
	for _, types := range []map[string]reflect.Type{sharedTypes, privateTypes} {
		for name, twin := range types {
			var c *btf.Struct
			if err := spec.Types.TypeByName(name, &c); err != nil {
				t.Error(err)
			} else if int(c.Size) != int(twin.Size()) || !slices.Equal(cScalars(c, 0), goScalars(twin, 0)) {
				t.Errorf("struct %s (%d bytes) is not laid out as %v (%d bytes)", name, c.Size, twin, twin.Size())
			}
		}
	}
}

// A release that read another's tables wrongly would corrupt them.
func TestLayoutVersionFollowsTheSharedTypes(t *testing.T) {
	digest := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(sharedTypes)) {
		_, _ = fmt.Fprintln(digest, name, goScalars(sharedTypes[name], 0))
	}
	known := map[uint64]string{1: "5d9b1547373f1a31", 2: "a381d1ceffe6bb4b"}
	if got := fmt.Sprintf("%.8x", digest.Sum(nil)); got != known[layout] {
		t.Errorf("the shared types have digest %s, not that of layout %d: raise layout and add the digest", got, layout)
	}
}
