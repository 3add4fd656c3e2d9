package policer

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weir/weir/internal/dev/expect"
)

const (
	poolsRule    = "per: dst, rate: 50mbit, "
	towers       = poolsRule + "pools: [{name: tower 7, total: 200mbit, pool: north}, {name: north, total: 400mbit}]"
	towersExport = "{path: t.csv, columns: {name: Tower, total: Down, pool: Parent}, unit: mbit}"
)

func TestPoolsFileAsPeopleSaveIt(t *testing.T) {
	for _, c := range []struct{ value, text, note string }{
		{"t.csv", "name,total,pool\ntower 7,200mbit,north\nnorth,400mbit\n", ""},
		{"t.csv", "\ufeffPool;Note;NAME;Total\r\nnorth;a, b;tower 7;200 Mbit/s\r\n;;;\r\n;;north;400mbit", ""},
		{"t.csv", "Towers by name\nname,total,pool\n# old,1mbit,\ntower 7,200mbit,north\nnorth,400mbit,\n", "above the header"},
		{"{path: t.csv, unit: mbit, min-rows: 2}", "total\tpool\tname\n200\tnorth\ttower 7\n400\t\tnorth", ""},
		{towersExport, "Id,Tower,Down,Up,Parent\n#1,tower 7,200,x,north\n#2,north,4E+02,x,\n,,600,,\n", "for lack of a name"},
		{towersExport, "Tower,Down,Parent\ntower 7,200,north\nnorth,400,\n# 2 rows\n", ""},
	} {
		p, notes, err := parseWithNotes(oneRule(poolsRule+"pools-file: "+c.value), files{"t.csv": c.text})
		if err != nil {
			t.Fatalf("%q: %v", c.text, err)
		}
		expect.Equal(t, p.Rules[0], mustRule(t, towers))
		if got := strings.Join(notes, "\n"); !strings.Contains(got, c.note) || c.note == "" && got != "" {
			t.Errorf("%q: the notes are %q, want %q", c.text, got, c.note)
		}
	}
}

func TestPoolsFileRefusals(t *testing.T) {
	var many strings.Builder
	for i := range maxPools + 1 {
		fmt.Fprintf(&many, "p%d,1mbit\n", i)
	}
	for _, c := range []struct{ value, text, place, want string }{
		{"t.csv", "tower,total\na,1mbit\n", "t.csv line 1", "no name column"},
		{"t.csv", "name,weight\na,1\n", "t.csv line 1", `unknown key of a pool "weight"`},
		{"t.csv", "a,1mbit\nname,total\n", "t.csv line 1", "above the header"},
		{"t.csv", "name,total\na,100\n", "t.csv line 2", "does not say what it counts"},
		{"t.csv", "name,total\na,\n", "t.csv line 2", "has no total"},
		{"t.csv", "name,total\n,1mbit\n", "t.csv line 2", "name is empty"},
		{"t.csv", "name,total\na,1mbit\na,2mbit\n", "t.csv line 3", "two pools are named"},
		{"t.csv", "name,total\n" + many.String(), "t.csv line 10002", "at most 10,000 pools"},
		{towersExport, "Tower,Down,Parent\na,1,b\n", "t.csv line 2", `unknown pool "b"`},
		{towersExport, "Tower,Down,Parent\na,1,#N/A\n", "t.csv line 2", "#N/A"},
		{towersExport, "Tower;Down;Parent\na;1.000;\n", "t.csv line 2", "ambiguous"},
		{towersExport, "Tower,Down,Parent\na,1,\nb,2", "t.csv line 3", "cut off"},
		{"{path: t.csv, min-rows: 2}", "name,total\na,1mbit\n", "t.csv", "min-rows is 2"},
		{"{path: t.csv, columns: {flow: IP}}", "", "line", `unknown key of a pool "flow"`},
	} {
		_, err := parseWith(oneRule(poolsRule+"pools-file: "+c.value), files{"t.csv": c.text})
		expect.Invalid(t, err, c.place, c.want)
	}
}

func TestPoolsFileAsAFlagReplacesThePools(t *testing.T) {
	path := filepath.Join(t.TempDir(), "t.csv")
	expect.Equal(t, os.WriteFile(path, []byte("name,total,pool\ntower 7,200mbit,north\n"), 0o600), nil)
	r, rows := mustRule(t, poolsRule+"pools: [{name: old, total: 1mbit}]"), map[string]int{}
	parser := Parser{Rows: func(path string, n int) { rows[path] = n }}
	expect.Equal(t, parser.Change(&r, map[string]string{keyPoolsFile: path, keyPools: "name=north,total=400mbit"}), nil)
	expect.Equal(t, r, mustRule(t, towers))
	expect.Equal(t, rows, map[string]int{path: 1})
}

func FuzzPoolsFile(f *testing.F) {
	f.Add("t.csv", "name,total,total-burst,pool\na,1mbit,1s,b\n\"b\",2mbit\n")
	f.Add(towersExport, "x\nTower;Down;Parent\n#1;1.5;\n;;\n")
	f.Fuzz(func(t *testing.T, value, text string) {
		p, err := parseWith(oneRule(poolsRule+"pools-file: "+value), files{"t.csv": text})
		wantSound(t, p, err)
	})
}
