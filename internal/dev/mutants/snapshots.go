package main

const (
	newTables = "OutlastANewTable|ASmallerTable|ChangeKeepsFlows|AnotherPrefix"
	putInGo   = "internal/core/snapshot/put.go"
)

// inSnapshots are mistakes in carrying flows into a new table.
var inSnapshots = []mutant{
	{"a new table forgives what flows have used", putInGo, edit{"\tp.old = old\n", ""}, newTables},
	{"a smaller table keeps the least valuable flows", putInGo, edit{"w.isBelow(least)", "least.isBelow(w)"}, newTables},
	{"a group's penalty is lost", putInGo, edit{"p.enter(account, f)", "_ = account"}, newTables},
	{"a longer prefix keeps a flow's penalty", putInGo, edit{"return is <= was", "return true"}, newTables},
	{"merged flows keep only the first penalty", putInGo, edit{"p.merge(there, entry)", ""}, newTables},
	{"a penalty that is removed goes on", "internal/core/table/restate.go", edit{"to.Tail().Strikes = 0", ""}, newTables},
}
