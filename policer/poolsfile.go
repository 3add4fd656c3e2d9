package policer

import (
	"github.com/weir/weir/internal/input/sheet"
)

var poolsFile = &fileKind{
	Kind: sheet.Kind{
		Subject: "name", Holds: "the pools' names", FileKey: keyPoolsFile, Example: keyTotal,
		CheckKey: func(name string) error { return new(Pool).set(name, "") },
	},
	columns: "{name: Tower, total: Download, pool: Parent}", needs: "the name of a pool",
	newParser: func(f *csvFile, r *Rule, from *origin, _ int) rowParser { return &poolRows{f, r, from} },
}

// poolRows turns a sheet's rows into pools.
type poolRows struct {
	*csvFile
	rule *Rule
	from *origin
}

func (pr *poolRows) add(row sheet.Row) error {
	if len(pr.rule.Pools) == maxPools {
		return errTooManyPools
	}
	pool, err := pr.readCells(row.Cells)
	if err != nil {
		return err
	}
	pr.rule.Pools = append(pr.rule.Pools, pool)
	pr.from.pools = append(pr.from.pools, row.At)
	return nil
}

func (pr *poolRows) readCells(cells []string) (pool Pool, err error) {
	s := pr.sheet
	for i, cell := range cells[:min(len(cells), len(s.Header))] {
		if key := s.Header[i]; cell != "" && (s.IsKey[i] || key == s.Subject) {
			if err := pool.set(key, pr.export.withUnit(key, cell)); err != nil {
				return pool, err
			}
		}
	}
	return pool, nil
}

func (pr *poolRows) isRow(cells []string) bool {
	pool, err := pr.readCells(cells)
	return err == nil && pool.Name != "" && pool.Total != Rate{}
}

func (*poolRows) isSubject(cell string) bool { return checkName(cell) == nil }

func (*poolRows) finish() {}
