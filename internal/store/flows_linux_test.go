package store

import "testing"

func TestInterfacesThatComeTogetherBringTheirSavedFlows(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	db, err := Open(PathIn(t.TempDir()), OutlastsProcess)
	check(err)
	defer db.Close()
	names := []string{"a", "b"}
	for _, name := range names {
		record, err := db.Claim(Claim{Direction: "ingress", Names: []string{name}, Interfaces: []string{name}})
		check(err)
		check(record.SaveFlows([]Flows{{FlowsKey{Rule: "r"}, []byte{1}, []byte(name)}}))
	}
	record, err := db.Claim(Claim{Direction: "ingress", Together: true, Names: names, Interfaces: names})
	check(err)
	rows, err := record.Flows()
	check(err)
	if len(rows) != 1 || string(rows[0].Body) != "ab" && string(rows[0].Body) != "ba" {
		t.Errorf("got %+v", rows)
	}
}
